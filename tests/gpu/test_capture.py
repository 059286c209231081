"""Graphs that hold the user's own launches."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from harness.configurations import GPUS

import mpistream as ms

pytestmark = [pytest.mark.rows(*GPUS), pytest.mark.ranks(1)]


@pytest.mark.ranks(1, 2)
def test_plain_cupy_lines_are_replayed_and_keep_their_temporaries(ctx):
    outgoing, incoming = ctx.array(np.zeros(50, int)), ctx.array(np.zeros(50, int))
    requests = ctx.matched_ring(outgoing, incoming)

    def advance(target, source):
        target[...] = (source * 2 + 6) // 2

    advance(ctx.array(np.zeros(50, int)), incoming)  # a warm-up
    ctx.cupy.cuda.Device().synchronize()
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_start(*requests)
        ctx.queue.enqueue_wait()
        advance(outgoing, incoming)
        ctx.kernels.add(outgoing, 1)
    with ctx.queue.stream:  # these would take the temporaries' memory, if it had been given back
        bystanders = [ctx.array(np.full(50, 7)) for _ in range(8)]
    assert not ctx.read(outgoing).any()
    ctx.queue.enqueue_graph(graph, times=30)
    ctx.queue.synchronize()
    assert (ctx.read(outgoing) == 120).all()
    assert all((ctx.read(array) == 7).all() for array in bystanders)


def test_the_graph_owns_what_another_thread_allocates_for_it(ctx):
    def allocate(stream):
        with ctx.cupy.cuda.Device(device), stream:
            return ctx.cupy.empty(50).data.ptr

    device, other = ctx.cupy.cuda.Device().id, ctx.new_stream()
    with ThreadPoolExecutor(1) as thread:
        usual = thread.submit(allocate, other).result()
        with ctx.queue.record() as _graph:
            temporary = thread.submit(allocate, ctx.queue.stream).result()
            assert thread.submit(allocate, other).result() == usual
    with ctx.queue.stream:
        bystanders = [ctx.cupy.empty(50) for _ in range(8)]
    assert temporary not in [array.data.ptr for array in bystanders]
    assert ctx.cupy.cuda.get_allocator() == ctx.cupy.get_default_memory_pool().malloc


@pytest.mark.parametrize("has_interface", [True, False], ids=["interface", "dlpack"])
def test_a_request_may_be_made_while_recording(ctx, has_interface):
    """The arrays then name a stream that is being captured."""
    arrays = outgoing, incoming = ctx.array([5]), ctx.array([0])
    if not has_interface:
        arrays = [
            SimpleNamespace(__dlpack__=one.__dlpack__, __dlpack_device__=one.__dlpack_device__)
            for one in (outgoing, incoming)
        ]
    with ctx.queue.record() as graph:
        ctx.queue.enqueue(*ctx.matched_ring(*arrays))
    ctx.queue.enqueue_graph(graph)
    ctx.queue.synchronize()
    assert ctx.read(incoming) == 5
    ctx.assert_usable()


def test_earlier_work_may_be_asked_after_while_recording(ctx):
    """On HIP, a query of one of the stream's events would end the capture."""
    counter = ctx.array([0])
    requests = ctx.matched_ring(ctx.array([1]), ctx.array([0]))
    ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.05)
    ctx.queue.enqueue(*requests)
    event = ctx.queue.enqueue_event()
    with ctx.queue.record() as graph:
        for _ in range(20):
            event.test()
            ctx.queue.enqueue_kernel(ctx.kernels.add, counter, 1)
            time.sleep(0.005)
        for request in requests:
            request.free()
    ctx.queue.enqueue_graph(graph)
    ctx.queue.synchronize()
    assert (ctx.read(counter), event.test()) == (20, True)


@pytest.mark.parametrize("is_swallowed", [False, True], ids=["raised", "swallowed"])
def test_work_that_cannot_be_captured_is_refused(ctx, is_swallowed):
    counter = ctx.array([0])

    def synchronize():
        try:
            ctx.queue.stream.synchronize()
        except RuntimeError:
            if not is_swallowed:
                raise

    with pytest.raises(ms.UsageError, match="cannot be captured"), ctx.queue.record() as graph:
        synchronize()
    with pytest.raises(ms.UsageError):
        ctx.queue.enqueue_graph(graph)
    ctx.assert_usable()
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_kernel(ctx.kernels.add, counter, 1)
    ctx.queue.enqueue_graph(graph)
    ctx.queue.synchronize()
    assert ctx.read(counter) == 1


def test_a_graph_inside_a_graph_is_refused(ctx):
    counter = ctx.array([0])
    with ctx.queue.record() as inner:
        ctx.kernels.add(counter, 100)
    with ctx.queue.record() as outer:
        with pytest.raises(ms.UsageError, match="inside another"):
            ctx.queue.enqueue_graph(inner)
        ctx.kernels.add(counter, 1)
    ctx.queue.enqueue_graph(outer, 2)
    ctx.queue.synchronize()
    assert ctx.read(counter) == 2


def test_an_empty_graph_can_be_replayed(ctx):
    with ctx.queue.record() as graph:
        pass
    ctx.queue.enqueue_graph(graph, 3)
    ctx.assert_usable()
