"""Events, several queues, several threads, and the backlog."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mpi4py import MPI

import mpistream as ms

pytestmark = pytest.mark.ranks(1)
host_only = pytest.mark.only(stream="host")


@pytest.mark.ranks(2)
def test_an_event_stands_for_the_work_before_it(ctx):
    buffer = ctx.array([5 - ctx.rank])
    request = ctx.matched_one_way(buffer)
    if ctx.rank == 0:
        ctx.barrier()
    before = ctx.queue.enqueue_event()
    ctx.queue.enqueue_start(request)
    ctx.queue.enqueue_wait(request)
    after = ctx.queue.enqueue_event()
    before.wait()
    if ctx.rank == 1:
        assert not after.test()
        with pytest.raises(ms.Timeout):
            after.wait(timeout=0.01)
        ctx.barrier()
    after.wait()
    assert after.test()
    assert ctx.read(buffer) == 5


def test_events_order_two_queues(ctx):
    value, log, other = ctx.array([0]), ctx.array(np.zeros(51, int)), ctx.new_queue()
    ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.02)
    for step in range(50):
        ctx.queue.enqueue_kernel(ctx.kernels.fill, value, step + 1)
        other.enqueue_wait(ctx.queue.enqueue_event())
        other.enqueue_kernel(ctx.kernels.append, log, value)
        ctx.queue.enqueue_wait(other.enqueue_event())
    ctx.queue.synchronize()
    assert ctx.read(log)[1:].tolist() == list(range(1, 51))


def test_an_event_outlives_its_queue(ctx):
    with ctx.new_queue() as queue:
        queue.enqueue_kernel(ctx.kernels.sleep, 0.01)
        event = queue.enqueue_event()
    assert event.test()
    ctx.queue.enqueue_wait(event)
    ctx.assert_usable()


def test_a_request_moves_to_another_queue_once_synchronized(ctx):
    outgoing, incoming = ctx.array([0]), ctx.array([0])
    requests = ctx.matched_ring(outgoing, incoming)
    for step in range(1, 4):
        with ctx.new_queue() as queue:
            queue.enqueue_kernel(ctx.kernels.fill, outgoing, step)
            queue.enqueue_start(*requests)
            queue.enqueue_wait()
        assert ctx.read(incoming) == step
        ctx.run(*requests)


@host_only
def test_a_request_cannot_be_on_two_queues_at_once(ctx, hold):
    requests = ctx.matched_ring(ctx.array([1]), ctx.array([0]))
    hold(ctx.queue)
    ctx.queue.enqueue_start(*requests)
    ctx.queue.enqueue_wait()
    with pytest.raises(ms.UsageError, match="another queue"):
        ctx.new_queue().enqueue_start(*requests)


@host_only
@pytest.mark.ranks(1, 2)
def test_sends_on_one_queue_meet_receives_on_another(ctx):
    incoming, other = np.zeros(100_000), ctx.new_queue()
    send, receive = ctx.matched_ring(np.full(100_000, ctx.rank + 1.0), incoming)
    for queue, request in ((ctx.queue, send), (other, receive)):
        for _ in range(10):
            queue.enqueue_start(request)
            queue.enqueue_wait(request)
    ctx.queue.synchronize()
    other.synchronize()
    assert (incoming == ctx.left + 1).all()


@host_only
@pytest.mark.ranks(2)
def test_a_long_kernel_does_not_stop_another_queue(ctx, hold):
    busy = ctx.new_queue()
    hold(busy)
    ctx.assert_usable()
    assert not busy.enqueue_event().test()


@host_only  # GPU queues may be serialised, each rank's in another order
@pytest.mark.ranks(2)
def test_threads_each_match_and_drive_a_queue(ctx):
    def drive(tag):
        outgoing, incoming, queue = ctx.array([tag + ctx.rank]), ctx.array([0]), ctx.new_queue()
        requests = ctx.matched_ring(outgoing, incoming, tag)
        for _ in range(30):
            queue.enqueue_start(*requests)
            queue.enqueue_wait()
            queue.synchronize()
        return ctx.read(incoming)[0] - ctx.left

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(drive, [10, 20, 30])) == [10, 20, 30]


def flood(ctx, queue):
    nothing = ctx.comm.send_init(ctx.array([0]), MPI.PROC_NULL)
    ms.match(nothing)
    for _ in range(ctx.backlog):
        queue.enqueue_start(nothing)
        queue.enqueue_wait(nothing)


@host_only
def test_a_full_backlog_blocks_without_the_gil_until_there_is_room(ctx, hold):
    release = hold(ctx.queue)
    is_released = []
    threading.Timer(0.2, lambda: (is_released.append(True), release())).start()
    flood(ctx, ctx.queue)
    assert is_released
    ctx.assert_usable()


@host_only
def test_a_backlog_that_stays_full_times_out(ctx, hold, monkeypatch):
    monkeypatch.setenv("MPISTREAM_TIMEOUT", "0.1")
    queue = ctx.new_queue()
    release = hold(queue)
    with pytest.raises(ms.Timeout, match="backlog"):
        flood(ctx, queue)
    release()
    queue.synchronize()


@pytest.mark.only(transport="shm")
@pytest.mark.ranks(2)
def test_more_steps_than_the_backlog_holds_wait_for_a_late_peer(ctx):
    buffer = ctx.array([5 - ctx.rank])
    request = ctx.matched_one_way(buffer)
    ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.1 * ctx.rank)
    for _ in range(ctx.backlog // 2 + 1000):
        ctx.queue.enqueue_start(request)
        ctx.queue.enqueue_wait(request)
    ctx.queue.synchronize()
    assert ctx.read(buffer) == 5
