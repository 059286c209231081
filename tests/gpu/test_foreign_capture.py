"""Starts and waits in a capture that the user began."""

import contextlib
import gc
import weakref

import numpy as np
import pytest
from harness import references
from harness.configurations import GPUS, NETWORKED_GPUS
from harness.exchange import wait_until
from harness.launch import run_function

import mpistream as ms

pytestmark = [pytest.mark.rows(*GPUS), pytest.mark.ranks(1)]
on_every_transport = pytest.mark.rows(*GPUS, *NETWORKED_GPUS)


def capture(stream, body):
    with stream:
        stream.begin_capture()
        try:
            body()
        finally:
            graph = stream.end_capture()
    return graph


def replay(graph, stream, times=1):
    for _ in range(times):
        graph.launch(stream)
    stream.synchronize()


@on_every_transport
@pytest.mark.ranks(2)
@pytest.mark.parametrize("length", [3, 5000])
@pytest.mark.parametrize("whose", ["the queue's", "another"])
def test_replays_alternate_with_the_queues_own_work(ctx, length, whose):
    queue = ctx.queue
    stream = queue.stream if whose == "the queue's" else ctx.new_stream()
    outgoing, incoming = (ctx.array(np.full(length, ctx.rank)) for _ in range(2))
    requests = ctx.matched_ring(outgoing, incoming)

    def two_steps():
        queue.enqueue(*requests)
        queue.enqueue_kernel(ctx.kernels.copy, outgoing, incoming)
        queue.enqueue_start(*requests)
        queue.enqueue_wait()
        queue.enqueue_kernel(ctx.kernels.copy, outgoing, incoming)
        queue.enqueue_kernel(ctx.kernels.add, outgoing, 10)

    graph = capture(stream, two_steps)
    queue.synchronize()
    assert (ctx.read(outgoing) == ctx.rank).all()
    for _ in range(2):
        replay(graph, stream, 3)
        two_steps()
        queue.synchronize()
    assert (ctx.read(outgoing) == ctx.rank + 80).all()


@on_every_transport
@pytest.mark.ranks(2)
def test_a_halo_and_a_collective_are_captured(ctx):
    grid, stream = ms.Grid(ctx.comm, (6, 8)), ctx.new_stream()
    expected = references.sources(grid.shape, grid.ghost, grid.periodic, grid.owned)
    field, total = ctx.array(np.pad(expected[grid.block], 1)), ctx.array([1] * 3000)
    requests = grid.halo_init(field), ctx.comm.allreduce_init(total, total), ctx.comm.barrier_init()
    ms.match(*requests)
    replay(capture(stream, lambda: ctx.queue.enqueue(*requests)), stream, 5)
    assert np.array_equal(ctx.read(field), expected)
    assert (ctx.read(total) == 32).all()


def test_what_cannot_join_is_refused_and_the_capture_goes_on(ctx):
    queue, counter = ctx.queue, ctx.array([0])
    with queue.record() as ours:
        queue.enqueue_kernel(ctx.kernels.add, counter, 100)

    def body():
        for call in (
            lambda: queue.enqueue_graph(ours),
            lambda: queue.record().__enter__(),
            queue.enqueue_event,
            queue.synchronize,
        ):
            with pytest.raises(ms.UsageError, match="being captured"):
                call()
        ctx.kernels.add(counter, 1)

    replay(capture(queue.stream, body), queue.stream)
    ctx.assert_usable()
    assert ctx.read(counter) == 1


def test_a_queue_and_its_requests_may_be_made_in_the_capture(ctx):
    stream, outgoing, incoming, queues = ctx.new_stream(), ctx.array([5]), ctx.array([0]), []

    def body():
        queues.append(ms.Queue(stream))
        queues[0].enqueue(*ctx.matched_ring(outgoing, incoming))

    replay(capture(stream, body), stream)
    queues[0].free()
    assert ctx.read(incoming) == 5


def test_our_waiting_leaves_another_threads_capture_alone(ctx):
    """On HIP, any thread's query may end a capture of the global mode."""
    counter, stream = ctx.array([0]), ctx.new_stream()
    requests = ctx.matched_ring(ctx.array([5]), incoming := ctx.array([0]))
    stream.begin_capture(ctx.cupy.cuda.runtime.streamCaptureModeGlobal)
    with stream:
        ctx.kernels.add(counter, 1)
    ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.02)
    ctx.run(*requests)
    replay(stream.end_capture(), stream)
    assert (ctx.read(counter), ctx.read(incoming)) == (1, 5)


def test_the_graph_keeps_its_requests_and_arrays_until_it_goes(ctx):
    stream, outgoing, incoming = ctx.new_stream(), ctx.array([5]), ctx.array([0])
    things = [*ctx.matched_ring(outgoing, incoming), ctx.array([0])]

    def body():
        ctx.queue.enqueue(*things[:2])
        ctx.queue.enqueue_kernel(ctx.kernels.add, things[2], 1)

    graph, kept = capture(stream, body), [weakref.ref(outgoing), weakref.ref(things[2])]
    things[0].free()
    things.clear()
    del outgoing
    gc.collect()
    ctx.queue.synchronize()
    replay(graph, stream, 2)
    assert (ctx.read(incoming), ctx.read(kept[1]())) == (5, 2)
    del graph

    def have_gone():
        stream.synchronize()
        ctx.queue.synchronize()
        return not any(reference() is not None for reference in kept)

    wait_until(have_gone)


def test_a_captured_request_stays_on_its_queue(ctx):
    requests, stream = ctx.matched_ring(ctx.array([5]), ctx.array([0])), ctx.new_stream()
    _graph = capture(stream, lambda: ctx.queue.enqueue(*requests))
    with pytest.raises(ms.UsageError, match="captured on another queue"):
        ctx.new_queue().enqueue(*requests)


@pytest.mark.ranks(2)
def test_a_captured_alltoallv_keeps_its_counts(ctx):
    stream, received = ctx.new_stream(), ctx.array([-1] * 8)
    request = ctx.comm.alltoallv_init(ctx.array([ctx.rank] * 8), received)
    ms.match(request)
    request.set_counts([[1, 2], [3, 1]][ctx.rank])
    graph = capture(stream, lambda: ctx.queue.enqueue(request))
    with pytest.raises(ms.UsageError, match="counts are fixed"):
        request.set_counts([1, 1])
    replay(graph, stream, 2)
    expected = [[0, 1, 1, 1, -1], [0, 0, 1, -1, -1]][ctx.rank]
    assert ctx.read(received)[:5].tolist() == expected


@pytest.mark.parametrize("length", [3, 5000])
def test_a_start_with_no_wait_fails_at_the_second_replay(ctx, length):
    stream, queue = ctx.new_stream(), ctx.new_queue()
    _send, receive = ctx.matched_ring(*(ctx.array([0] * length) for _ in range(2)))
    replay(capture(stream, lambda: queue.enqueue_start(receive)), stream, 2)
    with pytest.raises(ms.UsageError, match="started again"):
        queue.synchronize()


def test_a_replay_that_nobody_answers_times_out(ctx, monkeypatch, capfd):
    monkeypatch.setenv("MPISTREAM_TIMEOUT", "0.2")
    stream, queue = ctx.new_stream(), ctx.new_queue()
    _send, receive = ctx.matched_ring(ctx.array([0]), ctx.array([0]))
    replay(capture(stream, lambda: queue.enqueue(receive)), stream, 3)
    assert "a queue with captured graphs has failed" in capfd.readouterr().err
    with pytest.raises(ms.Timeout, match="rank 0"):
        queue.synchronize()


def replay_after_the_queue_has_gone():
    import cupy

    comm, stream = ms.Comm(), cupy.cuda.Stream(non_blocking=True)
    requests = comm.send_init(cupy.empty(3), 0), comm.recv_init(cupy.empty(3), 0)
    ms.match(*requests)
    with ms.Queue(stream) as queue:
        graph = capture(stream, lambda: queue.enqueue(*requests))
        replay(graph, stream)
    print("freed")
    with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):
        replay(graph, stream)
        print("replayed")


def test_a_replay_after_the_queue_has_gone_stops_the_gpu(gpu_environment):
    outcome = run_function(replay_after_the_queue_has_gone, environment=gpu_environment)
    assert outcome.stdout == "freed\n", outcome.stderr
