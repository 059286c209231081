"""The back end on a GPU, over the double. Torch only copies there, so tensors fill a size class."""

from datetime import timedelta

import pytest
from harness import gpu_double
from harness.configurations import TORCH_DOUBLE
from harness.ddp_row import IS_RANK
from harness.exchange import wait_until

import mpistream as ms

if IS_RANK:
    import torch
    import torch.distributed as dist
    from harness.torch_calls import all_gather, reduce_scatter, values

    from mpistream.torch import init_process_group

pytestmark = pytest.mark.rows(*TORCH_DOUBLE)


def filled(value, length=1000):
    return torch.full([length], float(value)).cuda()


@pytest.mark.parametrize("is_async", [False, True])
def test_each_collective(ctx, is_async):
    def run(call, *arguments, **keywords):
        if work := call(*arguments, **keywords, async_op=is_async):
            work.wait()

    given = [values(rank, 1024) for rank in range(2)]
    own, whole = given[ctx.rank], torch.cat(given)
    run(dist.all_reduce, tensor := own[:1000].cuda())
    assert torch.equal(tensor.cpu(), sum(given)[:1000])
    run(dist.broadcast, tensor := own.cuda(), src=1)
    assert torch.equal(tensor.cpu(), given[1])
    run(all_gather, tensor := filled(0, 2048), own.cuda())
    assert torch.equal(tensor.cpu(), whole)
    run(dist.all_gather, blocks := [filled(0), filled(0)], own[:1000].cuda())
    assert torch.equal(blocks[1].cpu(), given[1][:1000])
    run(reduce_scatter, tensor := filled(0, 1024), whole.cuda(), dist.ReduceOp.AVG)
    assert torch.equal(tensor.cpu(), own)
    splits = [[1, 1023], [1023, 1]][ctx.rank]
    run(dist.all_to_all_single, tensor := filled(0, 1024), filled(ctx.rank, 1024), splits, splits)
    assert tensor.cpu().tolist() == [0] * splits[0] + [1] * splits[1]
    run(dist.barrier)


def test_a_wait_orders_streams_and_does_not_block_the_host(ctx):
    """Rank 1 makes its calls only once rank 0's waits have returned."""
    dist.all_reduce(filled(0))
    tensor, copy, stream = filled(ctx.rank + 1), filled(0), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    dist.barrier()
    if ctx.rank:
        ctx.barrier()
    before = gpu_double.statistics("host_synchronizations")
    with torch.cuda.stream(stream):
        dist.all_reduce(tensor)
        work = dist.all_reduce(tensor, async_op=True)
        work.wait()
        work.get_future().wait()
        copy.copy_(tensor)
    assert gpu_double.statistics("host_synchronizations") == before
    if ctx.rank == 0:
        assert not work.is_completed()
        with pytest.raises(ms.Timeout, match="goes on"):
            work.wait(timedelta(milliseconds=10))
        ctx.barrier()
    stream.synchronize()
    assert set(copy.tolist()) == {6}


def test_ddp(ctx):
    from harness.copying import LENGTH, Chain

    model = torch.nn.parallel.DistributedDataParallel(Chain().cuda(), init_sync=False)
    for step in range(3):
        model.zero_grad()
        # DDP divides by the ranks with a kernel, which does nothing here, unless it has a hook.
        if step == 0:
            model.register_comm_hook(None, sum_of_bucket)
        model(gradient := filled(step + ctx.rank, LENGTH)).backward(gradient)
        assert {value for one in model.parameters() for value in one.grad.tolist()} == {
            2 * step + 1
        }


def sum_of_bucket(_, bucket):
    future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
    return future.then(lambda done: done.value()[0])


@pytest.mark.parametrize("length", [1001, 5000], ids=["one class", "two classes"])
def test_calls_that_differ_fail_a_later_one(ctx, length):
    for one in (1000, length):
        dist.all_reduce(filled(0, one))

    def differ():
        dist.all_reduce(filled(1, length if ctx.rank else 1000))
        dist.barrier()

    with pytest.raises(ms.MatchError, match=f"all_reduce of {length} x"):
        differ()
    torch.cuda.synchronize()  # No kernel is left waiting.


def test_a_lost_peer_is_raised_at_the_latest_by_destroy(ctx, group):
    dist.all_reduce(tensor := filled(0))
    dist.barrier()
    if ctx.rank == 0:
        dist.all_reduce(tensor)
    ctx.barrier()
    if ctx.rank:
        group.shutdown()
        return
    wait_until(torch.cuda.current_stream().query)
    with pytest.raises(ms.PeerError, match="rank 1"):
        group.shutdown()


def test_a_capture_is_refused(ctx):
    dist.destroy_process_group()
    init_process_group(
        ctx.comm, "mpistream", device_id=torch.device("cuda", torch.cuda.current_device())
    )
    tensor = filled(1)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        tensor.clone()
        with pytest.raises(ms.UsageError, match="cannot be captured"):
            dist.all_reduce(tensor)
        with pytest.raises(ms.UsageError, match="cannot be captured"):
            dist.isend(tensor, 1 - ctx.rank)
    dist.all_reduce(tensor, group=dist.new_group())
    assert set(tensor.tolist()) == {2}


def test_a_device_mesh_of_a_group_that_was_given_its_gpu(ctx):
    from torch.distributed.device_mesh import init_device_mesh

    dist.destroy_process_group()
    gpu = torch.device("cuda", torch.cuda.current_device())
    init_process_group(ctx.comm, "mpistream", device_id=gpu)
    mesh = init_device_mesh("cuda", (1, 2))
    for axis, expected in enumerate([ctx.rank + 1, 3]):
        dist.all_reduce(tensor := filled(ctx.rank + 1), group=mesh.get_group(axis))
        assert set(tensor.tolist()) == {expected}
