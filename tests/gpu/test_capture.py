"""Graphs that hold the user's own launches."""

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


def test_a_request_may_be_made_while_recording(ctx):
    """The arrays then name a stream that is being captured. On HIP, they do so through DLPack."""
    outgoing, incoming = ctx.array([5]), ctx.array([0])
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_start(*ctx.matched_ring(outgoing, incoming))
        ctx.queue.enqueue_wait()
    ctx.queue.enqueue_graph(graph)
    ctx.queue.synchronize()
    assert ctx.read(incoming) == 5
    ctx.assert_usable()


def test_somebody_elses_capture_is_refused_and_left_intact(ctx):
    queue, counter = ctx.queue, ctx.array([0])
    requests = ctx.matched_ring(ctx.array([1]), ctx.array([0]))
    with queue.record() as ours:
        queue.enqueue_kernel(ctx.kernels.add, counter, 100)
    with queue.stream as stream:
        stream.begin_capture()
        try:
            ctx.kernels.add(counter, 1)
            for call in (
                lambda: queue.enqueue_start(*requests),
                lambda: queue.enqueue_graph(ours),
                lambda: queue.record().__enter__(),
                lambda: ms.Queue(stream),
                queue.enqueue_event,
                queue.synchronize,
            ):
                with pytest.raises(ms.UsageError, match="captured by somebody else"):
                    call()
        finally:
            theirs = stream.end_capture()
        theirs.launch()
    ctx.run(*requests)
    assert ctx.read(counter) == 1


def test_a_launcher_refused_in_somebody_elses_capture_has_launched_nothing(ctx):
    calls = []
    ctx.queue.stream.begin_capture()
    try:
        with pytest.raises(ms.UsageError, match="captured by somebody else"):
            ctx.queue.enqueue_kernel(calls.append, "launched")
    finally:
        ctx.queue.stream.end_capture()
    assert not calls


@pytest.mark.parametrize("is_swallowed", [False, True], ids=["raised", "swallowed"])
def test_work_that_cannot_be_captured_is_refused(ctx, is_swallowed):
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
