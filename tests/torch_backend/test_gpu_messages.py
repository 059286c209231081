"""Sends and receives between GPUs, over the double, on each path that their data may take."""

import random
import time
from datetime import timedelta

import pytest
from harness import gpu_double
from harness.configurations import TORCH_DOUBLE, TORCH_PATHS
from harness.ddp_row import IS_RANK
from harness.exchange import wait_until
from harness.launch import run_function

import mpistream as ms

if IS_RANK:
    import torch
    import torch.distributed as dist

pytestmark = pytest.mark.rows(*TORCH_DOUBLE)
ON_EACH_PATH = pytest.mark.rows(*TORCH_PATHS)


def filled(value, length=1000):
    return torch.full([length], float(value)).cuda()


def holds(tensor, value):
    return bool((tensor.cpu() == value).all())


def from_rank_0(ctx, tensor, tag=0):
    return dist.irecv(tensor, 0, tag=tag) if ctx.rank else dist.isend(tensor, 1, tag=tag)


@ON_EACH_PATH
@pytest.mark.ranks(3)
@pytest.mark.parametrize("receives_first", [False, True])
def test_a_ring_of_batches(ctx, receives_first):
    """Six messages are more than a link holds at once."""
    left, right = (ctx.rank - 1) % 3, (ctx.rank + 1) % 3
    for step, (length, count) in enumerate([(70_000, 2), (3, 1), (0, 1), (3, 6), (70_000, 6)] * 2):
        incoming = [filled(-1, length) for _ in range(count)]
        outgoing = [filled(ctx.rank + step + 10 * at, length) for at in range(count)]
        batch = [dist.P2POp(dist.isend, tensor, right) for tensor in outgoing]
        receives = [dist.P2POp(dist.irecv, tensor, left) for tensor in incoming]
        for work in dist.batch_isend_irecv(
            receives + batch if receives_first else batch + receives
        ):
            work.wait()
        dist.barrier()  # A time-out would be raised here.
        found = [set(tensor.tolist()) for tensor in incoming]
        assert found == [{left + step + 10 * at} if length else set() for at in range(count)]


@ON_EACH_PATH
@pytest.mark.ranks(3)
@pytest.mark.parametrize("late", [0, 2], ids=["sender", "receiver"])
def test_no_wait_blocks_the_host(ctx, late):
    """One rank makes its calls only once the other's waits have all returned."""
    tensors, copies = [filled(at) for at in range(12)], [filled(-1) for _ in range(12)]

    def transfer(at):
        if ctx.rank == 0:
            dist.send(tensors[at], 2, tag=at % 2 + 40)
        elif ctx.rank == 2:
            dist.recv(tensors[0], 0, tag=at % 2 + 40)
            copies[at].copy_(tensors[0])

    transfer(0)
    transfer(1)
    dist.barrier()
    if ctx.rank == late:
        ctx.barrier()
    before = gpu_double.statistics("host_synchronizations")
    for at in range(12):
        transfer(at)
    assert gpu_double.statistics("host_synchronizations") == before
    if ctx.rank != late:
        assert ctx.rank == 1 or not torch.cuda.current_stream().query()
        ctx.barrier()
    assert ctx.rank != 2 or all(holds(copy, at) for at, copy in enumerate(copies))


def test_the_wait_for_a_message_does_not_wait_for_the_gpu(ctx):
    """The sender's stream is held by a collective, which rank 1 joins only after the waits."""
    tensor, copy, other = filled(ctx.rank + 1), filled(0), dist.new_group()

    def transfer(source):
        work = from_rank_0(ctx, tensor if ctx.rank else source)
        work.wait()
        return work

    dist.all_reduce(total := filled(3), group=other)
    transfer(tensor)
    dist.barrier()
    if ctx.rank == 0:
        dist.all_reduce(total, group=other)
    with torch.cuda.stream(stream := torch.cuda.Stream() if ctx.rank else None):
        work = transfer(total)
    assert not work.is_completed()
    ctx.barrier()
    if ctx.rank:
        dist.all_reduce(total, group=other)
        with torch.cuda.stream(stream):
            copy.copy_(tensor)
        stream.synchronize()
        assert set(copy.tolist()) == set(work.get_future().wait()[0].tolist()) == {12}
    dist.barrier()
    assert work.is_completed()


def test_long_messages_cross(ctx):
    """Each has more pieces than a link holds at once."""
    peer, length = 1 - ctx.rank, 11_000_000
    given = [torch.arange(length) + rank for rank in range(2)]
    incoming = torch.empty(length, dtype=torch.int64, device="cuda")
    for work in [dist.isend(given[ctx.rank].cuda(), peer), dist.irecv(incoming, peer)]:
        work.wait()
    assert torch.equal(incoming.cpu(), given[peer])


@ON_EACH_PATH
@pytest.mark.ranks(3)
def test_tags_pair_in_any_order_and_from_any_source(ctx):
    """There are more tags than links. Ranks 1 and 2 send to rank 0."""
    for step in range(3):
        tags = random.Random(step + 10 * ctx.rank).sample(range(10), 10)
        if ctx.rank:
            works = [dist.isend(filled(100 * ctx.rank + tag, 9), 0, tag=tag) for tag in tags * 2]
        else:
            calls = [(source, tag) for tag in tags for source in (1, 2, None, None)]
            tensors = [filled(-1, 9) for _ in calls]
            works = [
                dist.irecv(tensor, source, tag=tag)
                for tensor, (source, tag) in zip(tensors, calls, strict=True)
            ]
        for work in works:
            work.wait()
        for work, tensor, (source, tag) in (
            zip(works, tensors, calls, strict=True) if not ctx.rank else ()
        ):
            assert source in (None, work._source_rank())
            assert holds(tensor, 100 * work._source_rank() + tag)


def test_a_receive_does_not_overtake_one_from_any_source(ctx):
    from_rank_0(ctx, filled(0)).wait()
    tensors = [filled(at if ctx.rank == 0 else -1) for at in range(2)]
    works = [dist.irecv(tensors[0]), dist.irecv(tensors[1], 0)] if ctx.rank else []
    ctx.barrier()
    for work in reversed(works or [dist.isend(tensor, 1) for tensor in tensors]):
        work.wait()
    assert all(holds(tensor, at) for at, tensor in enumerate(tensors))


@ON_EACH_PATH
@pytest.mark.ranks(3)
def test_transfers_advance_while_their_rank_does_something_else(ctx):
    tensors = [filled(at if ctx.rank == 0 else -1, 200_000) for at in range(9)]
    post = {0: lambda one: dist.isend(one, 1), 1: lambda one: dist.irecv(one, 0)}.get(ctx.rank)
    works = [post(tensor) for tensor in tensors] if post else []
    wait_until(lambda: all(work.is_completed() for work in works))
    assert ctx.rank == 2 or all(holds(tensor, at) for at, tensor in enumerate(tensors))


@ON_EACH_PATH
@pytest.mark.ranks(3)
def test_memory_is_bounded_whatever_sizes_come(ctx):
    """Each length is a size class of its own. The second pass needs all the evicted ones again."""
    lengths = [int(1100 * 1.13**at) for at in range(36)]
    live = []
    for step, length in enumerate(lengths * 2 if ctx.rank != 1 else ()):
        tensor = filled(step if ctx.rank == 0 else -1, length)
        (dist.recv if ctx.rank else dist.send)(tensor, 2 - ctx.rank)
        assert holds(tensor, step)
        live.append(gpu_double.statistics("allocations")["allocations"])
    assert ctx.rank == 1 or live[-1] - live[35] < (live[31] - live[0]) / 4


@pytest.mark.parametrize(
    ("sent", "received", "words"),
    [
        ((1000, "cuda"), (1001, "cuda"), "sends 1000 x .* receives 1001 x"),
        ((5000, "cuda"), (1000, "cuda"), "5000|20480"),
        ((1000, "cpu"), (1000, "cuda"), "on the host with tag 0, .* on a GPU"),
        ((1000, "cuda"), (1000, "cpu"), "on a GPU with tag 0, .* on the host"),
    ],
    ids=["one class", "two classes", "from the host", "to the host"],
)
def test_ends_that_disagree_both_raise(ctx, sent, received, words):
    from_rank_0(ctx, filled(0)).wait()
    dist.barrier()
    ctx.barrier()
    length, device = received if ctx.rank else sent

    def disagree():
        from_rank_0(ctx, filled(1, length).to(device)).wait()
        dist.barrier()

    with pytest.raises(ms.MatchError, match=words):
        disagree()
    torch.cuda.synchronize()  # No kernel is left waiting.


def test_a_wait_that_ran_out_holds_up_no_stream(ctx):
    from_rank_0(ctx, tensor := filled(ctx.rank)).wait()
    if ctx.rank:
        work = dist.irecv(tensor, 0)
        with pytest.raises(ms.Timeout, match="goes on"):
            work.wait(timedelta(milliseconds=20))
        torch.cuda.synchronize()
    ctx.barrier()
    (work if ctx.rank else dist.isend(filled(7), 1)).wait()
    assert ctx.rank == 0 or holds(tensor, 7)


@ON_EACH_PATH
@pytest.mark.ranks(3)
def test_a_sender_that_leaves_at_once_loses_nothing(ctx, group):
    tensor = filled(ctx.rank)
    for value in (5, 6):
        if ctx.rank == 0:
            dist.send(filled(value), 2)
        if value == 6:  # The link is open by now, so the send has not waited for the receive.
            ctx.barrier()
        if ctx.rank == 2:
            dist.recv(tensor, 0)
            assert holds(tensor, value)
    group.shutdown()


@pytest.mark.parametrize("leaver", [0, 1], ids=["sender", "receiver"])
def test_a_lost_peer_is_raised_at_the_latest_by_destroy(ctx, group, leaver):
    from_rank_0(ctx, tensor := filled(0)).wait()
    dist.barrier()
    if ctx.rank != leaver:
        from_rank_0(ctx, tensor).wait()
    ctx.barrier()
    if ctx.rank == leaver:
        group.shutdown()
        return
    with pytest.raises(ms.PeerError, match=f"rank {leaver}"):
        group.shutdown()
    torch.cuda.synchronize()


@pytest.mark.parametrize("length", [1000, 5000], ids=["matched", "new"])
def test_a_receive_that_nobody_waited_for_is_given_up(ctx, group, length):
    from_rank_0(ctx, filled(0)).wait()
    if ctx.rank:
        work = dist.irecv(filled(0, length), 0)
        wait_until(work.is_completed)
        assert isinstance(work.exception(), ms.PeerError)
    group.shutdown()


def test_a_send_that_was_seen_to_be_complete_is_not_given_up(ctx, group):
    from_rank_0(ctx, tensor := filled(0)).wait()
    if ctx.rank == 0:
        wait_until(dist.isend(filled(8), 1).is_completed)
    ctx.barrier()
    if ctx.rank:
        time.sleep(0.5)  # Rank 0 tries to leave meanwhile.
        dist.recv(tensor, 0)
        assert holds(tensor, 8)
    group.shutdown()


@ON_EACH_PATH
@pytest.mark.ranks(3)
def test_a_collective_does_not_overtake_a_send(ctx):
    """First the send lacks its match, and then its receiver is more than four messages behind."""
    dist.all_reduce(total := filled(1))
    for count in (1, 7):
        tensors = [filled(at if ctx.rank == 0 else -1, 7000) for at in range(count)]
        works = [dist.isend(tensor, 1) for tensor in tensors] if ctx.rank == 0 else []
        if ctx.rank == 1:
            time.sleep(0.1)
            for tensor in tensors:
                dist.recv(tensor, 0)
        dist.all_reduce(total)
        for work in works:
            work.wait()
        dist.barrier()
        assert ctx.rank == 2 or all(holds(tensor, at) for at, tensor in enumerate(tensors))


def test_a_second_gpu_is_refused(ctx):
    from_rank_0(ctx, filled(0)).wait()
    elsewhere = torch.empty(3, device=f"cuda:{1 - torch.cuda.current_device()}")
    with pytest.raises(ms.UsageError, match="has sent or received on cuda"):
        from_rank_0(ctx, elsewhere)


def send_and_end():
    import torch
    import torch.distributed as dist

    from mpistream.torch import init_process_group

    ms.select_gpu()
    init_process_group(comm := ms.Comm(), "mpistream")
    for step in range(10):
        tensor = torch.full([9000], step - 10.0 * comm.rank).cuda()
        (dist.recv if comm.rank else dist.send)(tensor, 1 - comm.rank)
    if comm.rank:
        print(set(tensor.tolist()))


@pytest.mark.parametrize("transport", ["shm", "proxy"])
def test_a_program_may_end_with_its_sends_in_the_stream(transport):
    environment = gpu_double.environment("cuda") | {"MPISTREAM_TRANSPORT": transport}
    outcome = run_function(send_and_end, ranks=2, environment=environment)
    assert (outcome.output().strip(), outcome.stderr) == ("{9.0}", "")


def random_batches(seed, rank):
    """Returns this rank's part of each batch, as (is_send, peer, tag, length, value)."""
    common, own = random.Random(seed), random.Random(f"{seed} {rank}")
    batches = []
    for number in range(25):
        channels = {}
        for at in range(common.choice([1, 1, 2, 3, 12])):
            source, target = common.sample(range(3), 2)
            tag, length = common.choice([0, 0, 0, 1]), common.choice([5, 30_000])
            if rank in (source, target):
                key = rank == source, source + target - rank, tag
                channels.setdefault(key, []).append((*key, length, 100 * number + at))
        turns = [calls for calls in channels.values() for _ in calls]
        batches.append([calls.pop(0) for calls in own.sample(turns, len(turns))])
    return batches


@ON_EACH_PATH
@pytest.mark.ranks(3)
@pytest.mark.parametrize("seed", range(2))
def test_random_batches(ctx, seed):
    """Each rank has its own order of calls and of waits, and leaves some waits until the end."""
    own, batches = random.Random(seed + ctx.rank), random_batches(seed, ctx.rank)
    tensors = {call: filled(call[4] if call[0] else -1, call[3]) for one in batches for call in one}
    postponed = []
    for batch in batches:
        works = [
            (dist.isend if call[0] else dist.irecv)(tensors[call], call[1], tag=call[2])
            for call in batch
        ]
        for work in own.sample(works, len(works)):
            postponed.append(work) if own.random() < 0.3 else work.wait()
    for work in postponed:
        work.wait()
    dist.barrier()
    assert all(holds(tensor, call[4]) for call, tensor in tensors.items())
