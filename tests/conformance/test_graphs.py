"""Recording and replay."""

import numpy as np
import pytest

import mpistream as ms

pytestmark = pytest.mark.ranks(1)
host_only = pytest.mark.only(stream="host")  # a GPU refuses a graph inside a graph


def counting_graph(ctx, counter):
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_kernel(ctx.kernels.add, counter, 1)
    return graph


@pytest.mark.parametrize("times", [0, 1, 7])
def test_recording_runs_nothing_and_replay_runs_it_times_over(ctx, times):
    counter = ctx.array([0])
    graph = counting_graph(ctx, counter)
    ctx.queue.synchronize()
    assert ctx.read(counter) == 0
    ctx.queue.enqueue_graph(graph, times=times)
    ctx.queue.enqueue_graph(graph)
    ctx.queue.synchronize()
    assert ctx.read(counter) == times + 1


@pytest.mark.ranks(1, 2, 3, 4)
def test_replays_pair_with_plain_starts(ctx):
    outgoing, incoming = ctx.array(np.full(100, 1000 * ctx.rank)), ctx.array(np.zeros(100, int))
    requests = ctx.matched_ring(outgoing, incoming)

    def pass_it_on():
        ctx.queue.enqueue_start(*requests)
        ctx.queue.enqueue_wait()
        ctx.queue.enqueue_kernel(ctx.kernels.copy, outgoing, incoming)
        ctx.queue.enqueue_kernel(ctx.kernels.add, outgoing, 1)

    with ctx.queue.record() as graph:
        pass_it_on()
    for _ in range(ctx.rank):
        pass_it_on()
    ctx.queue.enqueue_graph(graph, times=24 - ctx.rank)
    pass_it_on()
    ctx.queue.synchronize()
    assert (ctx.read(outgoing) == 1000 * ((ctx.rank - 25) % ctx.size) + 25).all()


@host_only
def test_nested_graphs_multiply_and_keep_the_inner_one_alive(ctx):
    counter = ctx.array([0])
    graph = counting_graph(ctx, counter)
    for times in (2, 3):
        inner = graph
        with ctx.queue.record() as graph:
            ctx.queue.enqueue_graph(inner, times=times)
            ctx.queue.enqueue_graph(inner, times=0)
    del inner
    ctx.queue.enqueue_graph(graph, times=5)
    ctx.queue.synchronize()
    assert ctx.read(counter) == 30


@host_only
def test_a_graph_with_no_work_takes_no_time(ctx):
    with ctx.queue.record() as empty:
        pass
    with ctx.queue.record() as outer:
        ctx.queue.enqueue_graph(empty)
    ctx.queue.enqueue_graph(empty, times=10**18)
    ctx.queue.enqueue_graph(outer, times=3)
    ctx.assert_usable()


def test_a_graph_keeps_its_requests_and_buffers(ctx):
    outgoing, incoming = ctx.array([5]), ctx.array([0])
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_start(*ctx.matched_ring(outgoing, incoming))
        ctx.queue.enqueue_wait()
    del outgoing
    ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.02)
    ctx.queue.enqueue_graph(graph, times=3)
    del graph
    ctx.queue.synchronize()
    assert ctx.read(incoming) == 5


def test_a_graph_must_wait_for_all_that_it_starts(ctx):
    requests = ctx.matched_ring(ctx.array([1]), ctx.array([0]))
    with pytest.raises(ms.UsageError, match="must wait"), ctx.queue.record() as graph:
        ctx.queue.enqueue_start(*requests)
    with pytest.raises(ms.UsageError):
        ctx.queue.enqueue_graph(graph)
    ctx.run(*requests)


def test_a_graph_leaves_earlier_starts_alone(ctx):
    requests = ctx.matched_ring(ctx.array([1]), ctx.array([0]))
    ctx.queue.enqueue_start(*requests)
    with ctx.queue.record() as graph:
        with pytest.raises(ms.UsageError):
            ctx.queue.enqueue_wait(*requests)
        ctx.queue.enqueue_start(*requests)
        ctx.queue.enqueue_wait()
    with pytest.raises(ms.UsageError, match="already started"):
        ctx.queue.enqueue_graph(graph)
    ctx.queue.enqueue_wait(*requests)
    ctx.queue.enqueue_graph(graph)
    ctx.assert_usable()


def test_what_cannot_be_recorded_is_refused(ctx):
    queue, counter = ctx.queue, ctx.array([0])
    event = ctx.new_queue().enqueue_event()
    with queue.record() as graph:
        for call in (
            queue.synchronize,
            queue.enqueue_event,
            lambda: queue.enqueue_wait(event),
            lambda: queue.enqueue_graph(graph),
            lambda: queue.record().__enter__(),
        ):
            with pytest.raises(ms.UsageError):
                call()
        queue.enqueue_kernel(ctx.kernels.add, counter, 1)
    queue.enqueue_graph(graph, times=2)
    queue.synchronize()
    assert ctx.read(counter) == 2


def test_an_exception_ends_the_recording(ctx):
    with pytest.raises(KeyError), ctx.queue.record() as graph:
        raise KeyError
    with pytest.raises(ms.UsageError):
        ctx.queue.enqueue_graph(graph)
    ctx.assert_usable()


def test_bad_replays(ctx):
    send, receive = ctx.matched_ring(ctx.array([1]), ctx.array([0]))
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_start(send, receive)
        ctx.queue.enqueue_wait()
    for times in (-1, 1.5, 2**64):
        with pytest.raises(ms.UsageError, match="times"):
            ctx.queue.enqueue_graph(graph, times)
    with pytest.raises(ms.UsageError, match="queue"):
        ctx.new_queue().enqueue_graph(graph)
    send.free()
    with pytest.raises(ms.UsageError, match="freed"):
        ctx.queue.enqueue_graph(graph)
    ctx.assert_usable()
