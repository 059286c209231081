"""Each of torch's collectives, against the result that every rank can work out alone."""

import pytest
from harness.ddp_row import IS_RANK, ON_EACH_PATH

import mpistream as ms

if IS_RANK:
    import torch
    import torch.distributed as dist
    from harness.torch_calls import all_gather, matches, reduce_scatter, values

    from mpistream.torch import GroupOptions

pytestmark = [ON_EACH_PATH, pytest.mark.ranks(3)]

# Empty, in the smallest class, in a padded class, and in several pieces with a tail.
LENGTHS = [0, 1, 1237, 700_001]


@pytest.mark.parametrize("is_async", [False, True])
def test_every_collective_at_every_size(ctx, is_async):
    def run(call, *arguments, **keywords):
        if work := call(*arguments, **keywords, async_op=is_async):
            assert work.wait()
            assert work.is_completed()

    ranks, own = range(ctx.size), ctx.rank
    for length in LENGTHS:
        given = [values(rank, length) for rank in ranks]
        whole, total = torch.cat(given), sum(given)

        run(dist.all_reduce, tensor := given[own].clone())
        assert torch.equal(tensor, total)
        run(dist.reduce, tensor := given[own].clone(), dst=1)
        assert torch.equal(tensor, total if own == 1 else given[own])
        run(dist.broadcast, tensor := given[own].clone(), src=2)
        assert torch.equal(tensor, given[2])

        run(all_gather, tensor := torch.empty_like(whole), given[own])
        assert torch.equal(tensor, whole)
        run(dist.all_gather, blocks := [torch.empty(length) for _ in ranks], given[own])
        assert torch.equal(torch.cat(blocks), whole)
        blocks = [torch.empty(length) for _ in ranks] if own == 1 else None
        run(dist.gather, given[own], blocks, dst=1)
        assert own != 1 or torch.equal(torch.cat(blocks), whole)

        run(dist.scatter, tensor := torch.empty(length), given if own == 2 else None, src=2)
        assert torch.equal(tensor, given[own])
        run(reduce_scatter, tensor := torch.empty(length), whole * (own + 1))
        assert torch.equal(tensor, given[own] * 6)
        run(dist.reduce_scatter, tensor := torch.empty(length), given)
        assert torch.equal(tensor, given[own] * 3)

        run(dist.all_to_all_single, tensor := torch.empty_like(whole), whole + own)
        assert torch.equal(tensor, torch.cat([given[own] + rank for rank in ranks]))
        run(dist.barrier)


def test_each_op_on_each_dtype(ctx):
    op = dist.ReduceOp
    results = {op.SUM: 9, op.PRODUCT: 24, op.MIN: 2, op.MAX: 4, op.AVG: 3}
    bitwise = {op.BAND: 0, op.BOR: 7, op.BXOR: 5}
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    for dtype in [*floats, torch.uint8, torch.int8, torch.int32, torch.int64]:
        for how, expected in (results if dtype in floats else results | bitwise).items():
            dist.all_reduce(tensor := torch.full([5], ctx.rank + 2, dtype=dtype), how)
            assert tensor.tolist() == [expected] * 5, (dtype, how)
    dist.all_reduce(tensor := torch.tensor([1 + ctx.rank * 1j]))
    assert tensor.item() == 3 + 3j
    dist.all_reduce(tensor := torch.tensor([ctx.rank == 1, False]))
    assert tensor.tolist() == [True, False]
    halved = dist._make_nccl_premul_sum(0.5)
    reduce_scatter(tensor := torch.empty(1), given := torch.tensor([2.0, 4, 6]), halved)
    assert (tensor.item(), given.tolist()) == (3 * (ctx.rank + 1), [2, 4, 6])
    small = torch.full([3], ctx.rank + 1.0).to(torch.float8_e4m3fn)
    dist.broadcast(small, src=1)
    assert small.float().tolist() == [2, 2, 2]


@pytest.mark.parametrize("scale", [1, 50_000])
def test_uneven_splits_and_blocks(ctx, scale):
    def share(source, target):
        return values(10 * source + target, 2 * scale * ((2 * source + target) % 4)).view(-1, 2)

    sent = [share(ctx.rank, peer) for peer in range(ctx.size)]
    expected = [share(peer, ctx.rank) for peer in range(ctx.size)]
    splits = [list(map(len, shares)) for shares in (expected, sent)]
    dist.all_to_all_single(tensor := torch.cat(expected) * 0, torch.cat(sent), *splits)
    assert torch.equal(tensor, torch.cat(expected))
    dist.all_to_all(blocks := [one * 0 for one in expected], sent)
    assert all(map(torch.equal, blocks, expected))

    uneven = [share(peer, 1) for peer in range(ctx.size)]
    dist.all_gather(blocks := [one * 0 for one in uneven], uneven[ctx.rank])
    assert all(map(torch.equal, blocks, uneven))
    dist.reduce_scatter(tensor := uneven[ctx.rank] * 0, uneven)
    assert torch.equal(tensor, 3 * uneven[ctx.rank])


def test_inputs_may_lie_in_outputs(ctx):
    length = LENGTHS[-1]
    given = [values(rank, length) for rank in range(ctx.size)]
    matrix = given[ctx.rank].repeat(ctx.size, 1)
    all_gather(matrix, matrix[ctx.rank])
    assert torch.equal(matrix, torch.stack(given))
    reduce_scatter(matrix[ctx.rank], matrix)
    assert torch.equal(matrix[ctx.rank], 3 * given[ctx.rank])

    rows = torch.full([3 * length], float(ctx.rank))
    splits = [[2 * length, length, 0], [length, 0, 2 * length], [0, 2 * length, length]][ctx.rank]
    dist.all_to_all_single(rows, rows, splits, splits)
    assert torch.equal(rows, torch.arange(3.0).repeat_interleave(torch.tensor(splits)))


@pytest.mark.parametrize("is_async", [False, True])
def test_unusual_tensors(ctx, is_async):
    def summed(tensor):
        if work := dist.all_reduce(tensor, async_op=is_async):
            work.wait()
        return tensor

    base = values(0, 24).view(4, 6)
    summed((strided := base.clone())[:, ::2])
    assert torch.equal(strided, base * torch.tensor([3, 1] * 3))
    assert torch.equal(summed(base.T.contiguous().T if ctx.rank else base.clone()), 3 * base)
    assert summed(torch.tensor(2.0)).item() == 6
    assert torch.equal(summed(torch._neg_view(base.clone())), -3 * base)
    weight = torch.nn.Parameter(torch.ones(3))
    assert (summed(weight).tolist(), weight._version, weight.grad_fn) == ([3, 3, 3], 0, None)
    with torch.inference_mode():
        assert summed(torch.ones(100)).sum() == 300
    assert summed(torch.ones(100)).sum() == 300
    entries = torch.eye(4)[: ctx.rank + 1].sum(0).diag().to_sparse(1)
    assert torch.equal(summed(entries).to_dense(), torch.tensor([3.0, 2, 1, 0]).diag())


def test_an_asynchronous_call_waits_for_nobody(ctx):
    """Even the first, which has a match to make, and even in another order on another group."""
    other, first, second = dist.new_group(), torch.ones(10), torch.ones(5000)
    calls = [(first, None), (second, other)][:: 1 if ctx.rank else -1]
    if ctx.rank:
        ctx.barrier()
    works = [dist.all_reduce(tensor, group=group, async_op=True) for tensor, group in calls]
    if ctx.rank == 0:
        assert not works[0].is_completed()
        ctx.barrier()
    assert [work.get_future().wait()[0][0] for work in works] == [3, 3]  # with no Work.wait()


def test_a_callback_may_wait_for_another_collective(ctx):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    assert dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).wait() == 9


def test_objects_and_subgroups(ctx):
    dist.all_gather_object(objects := [None] * 3, {"rank": "x" * 1000 * ctx.rank})
    assert [len(one["rank"]) for one in objects] == [0, 1000, 2000]
    dist.broadcast_object_list(objects := [ctx.rank, None], src=2)
    assert objects == [2, None]
    pair, alone = dist.new_group([0, 2]), dist.new_group([1])
    group = alone if ctx.rank == 1 else pair
    dist.all_reduce(tensor := torch.tensor([ctx.rank + 1]), group=group)
    assert (tensor.item(), dist.get_backend(group)) == (2 if ctx.rank == 1 else 4, "mpistream")


def test_a_steady_step_makes_no_match(ctx):
    def step():
        for length in range(1, 400_000, 9973):
            dist.all_reduce(torch.ones(length))
            dist.broadcast(torch.ones(length), src=length % 3)
        dist.all_to_all_single(torch.empty(6), torch.ones(6))

    with matches() as first:
        step()
    with matches() as second:
        step()
    assert (len(first) > 30, second) == (True, [])


def test_few_requests_are_kept_whatever_sizes_come(ctx, monkeypatch):
    monkeypatch.setattr("mpistream.torch._backend.staging._MOST_REQUESTS", 5)
    with matches() as made:
        for length in [int(1.3**power) for power in range(15, 45)] * 2:
            dist.all_reduce(tensor := values(ctx.rank, length))
            assert torch.equal(tensor, sum(values(rank, length) for rank in range(3)))
            assert sum("freed" not in repr(request) for request in made) <= 5
    assert len(made) > 30


def test_a_group_may_compress_its_sums_of_floats(ctx, group):
    int8 = ms.compression.Int8(error_feedback=False)
    compressed = dist.new_group(pg_options=GroupOptions(compressor=int8))
    sent, exact = [], sum(values(rank, 100_000) for rank in range(3))
    for one in (group, compressed):
        dist.all_reduce(tensor := values(ctx.rank, 100_000), group=one)
        sent.append(one.stats().bytes_sent.sum())
    assert sent[1] < 0.4 * sent[0]
    assert 0 < (tensor - exact).norm() < 0.02 * exact.norm()
    dist.all_reduce(tensor := torch.tensor([1, 10**9]), group=compressed)
    assert tensor.tolist() == [3, 3 * 10**9]
    with pytest.raises(ms.UsageError, match="error_feedback=False"):
        GroupOptions(compressor=ms.compression.Int8())


def test_the_profiler_names_each_call(ctx):
    with torch.autograd.profiler.profile() as profile:
        dist.all_reduce(torch.ones(1))
    assert "mpistream:all_reduce" in [event.name for event in profile.function_events]
