"""Graphs that hold torch's work. Its kernels do nothing on the double, so these use copies."""

import gc

import pytest
from harness.configurations import TORCH_GPUS
from harness.launch import run_function

import mpistream as ms

pytestmark = [pytest.mark.rows(*TORCH_GPUS), pytest.mark.ranks(1)]
LENGTH = 1000


def on_gpu(ctx, value):
    tensor = ctx.torch.full([LENGTH], float(value)).cuda()
    ctx.torch.cuda.synchronize()
    return tensor


def holds(tensor, value):
    return tensor.tolist() == [value] * LENGTH


@pytest.fixture(params=["torch's", "CuPy's", "default"])
def queue(ctx, request):
    if ctx is None:  # the ranks have the real one
        yield None
        return
    cuda = ctx.torch.cuda
    streams = {"torch's": cuda.Stream, "CuPy's": ctx.new_stream, "default": cuda.default_stream}
    with ms.Queue(streams[request.param]()) as made:
        yield made


def take_all_that_is_free(ctx, queue):
    """A stream reuses only its own memory, so these are made in the queue's."""
    made = []
    queue.enqueue_kernel(lambda: made.extend(on_gpu(ctx, 7) for _ in range(32)))
    return made


@pytest.mark.ranks(1, 2)
def test_record_replays_tensors_and_keeps_their_temporaries(ctx, queue):
    outgoing, incoming = on_gpu(ctx, ctx.rank), on_gpu(ctx, -1)
    requests = ctx.matched_ring(outgoing, incoming)
    with queue.record() as graph:
        queue.enqueue(*requests)
        temporary = incoming.clone()
        outgoing.copy_(temporary)
    address = temporary.data_ptr()
    del temporary
    ctx.torch.cuda.empty_cache()
    bystanders = take_all_that_is_free(ctx, queue)
    assert holds(incoming, -1)
    queue.enqueue_graph(graph, times=5)
    queue.synchronize()
    assert holds(outgoing, ctx.left)
    assert address not in [tensor.data_ptr() for tensor in bystanders]
    assert all(holds(tensor, 7) for tensor in bystanders)


def test_backward_keeps_its_temporaries_too(ctx, queue):
    """It runs on a thread of torch's own."""
    weight, seed, gradient = on_gpu(ctx, 1).requires_grad_(), on_gpu(ctx, 3), on_gpu(ctx, 0)
    addresses = []

    def through_a_temporary(incoming):
        addresses.append((temporary := incoming.clone()).data_ptr())
        gradient.copy_(temporary)

    def step():
        (output := weight.clone()).register_hook(through_a_temporary)
        ctx.torch.autograd.grad(output, weight, seed)

    with queue.record() as graph:
        step()
    gc.collect()
    bystanders = take_all_that_is_free(ctx, queue)
    seed.copy_(on_gpu(ctx, 4))
    ctx.torch.cuda.synchronize()
    queue.enqueue_graph(graph)
    queue.synchronize()
    assert holds(gradient, 4)
    assert addresses[0] not in [tensor.data_ptr() for tensor in bystanders]
    assert all(holds(tensor, 7) for tensor in bystanders)


def test_a_dropped_graph_keeps_its_memory_until_its_replays_have_run(ctx, block):
    source, target = on_gpu(ctx, 5), on_gpu(ctx, 0)
    with ctx.queue.record() as graph:
        target.copy_(source.clone())
    release = block(ctx.queue)
    ctx.queue.enqueue_graph(graph)
    del graph
    gc.collect()
    release()
    ctx.queue.synchronize()
    assert holds(target, 5)


def test_what_torch_cannot_capture_is_refused_and_the_next_graph_works(ctx, queue):
    source, target = on_gpu(ctx, 5), on_gpu(ctx, 0)
    with pytest.raises(ms.UsageError, match="cannot be captured"), queue.record():
        source.tolist()
    with queue.record() as graph:
        target.copy_(source.clone())
    queue.enqueue_graph(graph)
    queue.synchronize()
    assert holds(target, 5)


@pytest.mark.ranks(2)
def test_an_exchange_joins_torchs_own_graph(ctx, queue):
    torch = ctx.torch
    source, outgoing, incoming, target = (on_gpu(ctx, -1) for _ in range(4))
    requests = ctx.matched_ring(outgoing, incoming)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outgoing.copy_(source)
        queue.enqueue(*requests)
        queue.enqueue_kernel(target.copy_, incoming)
    for step in range(3):
        source.copy_(on_gpu(ctx, 10 * step + ctx.rank))
        graph.replay()
        assert holds(target, 10 * step + ctx.left)
    queue.synchronize()


def wake_torch_in_a_recording():
    import cupy
    import torch

    with ms.Queue(cupy.cuda.Stream(non_blocking=True)) as queue:
        with pytest.raises(ms.UsageError, match="torch began to use the GPU"), queue.record():
            torch.empty(3, device="cuda")
        with queue.record():
            torch.empty(3, device="cuda").add_(1)


@pytest.mark.parametrize("row", TORCH_GPUS, ids=lambda row: row.name)
def test_torch_may_not_begin_to_use_the_gpu_in_a_recording(row, gpu_double_build):
    run_function(wake_torch_in_a_recording, environment=row.environment).output()
