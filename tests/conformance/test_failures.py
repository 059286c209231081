"""Nothing hangs silently: time-outs, aborts and peers that give up."""

import threading

import numpy as np
import pytest

import mpistream as ms

host_only = pytest.mark.only(stream="host")


def start_and_wait(queue, request):
    queue.enqueue_start(request)
    queue.enqueue_wait(request)


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_an_expired_synchronize_may_be_tried_again(ctx, timeout):
    buffer = ctx.array([5 - ctx.rank])
    request = ctx.matched_one_way(buffer, tag=17)
    if ctx.rank == 1:
        start_and_wait(ctx.queue, request)
        for _ in range(2):
            with pytest.raises(
                ms.Timeout, match="receive from rank 0, tag 17" if timeout else None
            ):
                ctx.queue.synchronize(timeout)
    ctx.barrier()
    if ctx.rank == 0:
        start_and_wait(ctx.queue, request)
    ctx.queue.synchronize(timeout=float("inf"))
    assert ctx.read(buffer) == 5
    ctx.assert_usable()


@pytest.mark.parametrize("timeout", [1e10, 1e300])
def test_a_huge_timeout_does_not_expire(ctx, monkeypatch, timeout):
    monkeypatch.setenv("MPISTREAM_TIMEOUT", str(timeout))
    buffer, queue = ctx.array([5 - ctx.rank]), ctx.new_queue()
    request = ctx.matched_one_way(buffer)
    queue.enqueue_kernel(ctx.kernels.sleep, 0.03 * (1 - ctx.rank))
    start_and_wait(queue, request)
    queue.synchronize(timeout)
    assert ctx.read(buffer) == 5


@pytest.mark.parametrize("stuck", [0, 1])
def test_a_stuck_wait_fails_the_queue_and_its_requests(ctx, monkeypatch, stuck):
    request, later = ctx.matched_one_way(ctx.array(np.zeros(100_000)), tag=17), ctx.array([0])
    if ctx.rank == stuck:
        monkeypatch.setenv("MPISTREAM_TIMEOUT", "0.1")
        queue = ctx.new_queue()
        monkeypatch.undo()
        start_and_wait(queue, request)
        queue.enqueue_kernel(ctx.kernels.fill, later, 1)
        with pytest.raises(ms.Timeout, match=f"rank {ctx.right}, tag 17") as caught:
            queue.synchronize()
        assert "MPISTREAM_TIMEOUT" in str(caught.value)
        assert ctx.read(later) == 0 or not ctx.can_skip_kernels
        with pytest.raises(ms.UsageError, match="only be freed"):
            queue.enqueue_kernel(ctx.kernels.fill, later, 1)
        with pytest.raises(ms.UsageError, match="only be freed"):
            ctx.queue.enqueue_start(request)
    ctx.assert_usable()


@pytest.mark.ranks(1)
def test_a_kernel_longer_than_the_timeout_is_no_failure(ctx, monkeypatch):
    monkeypatch.setenv("MPISTREAM_TIMEOUT", "0.05")
    queue, done = ctx.new_queue(), ctx.array([0])
    queue.enqueue_kernel(ctx.kernels.sleep, 0.15)
    queue.enqueue_kernel(ctx.kernels.fill, done, 1)
    queue.synchronize()
    assert ctx.read(done) == 1


@pytest.mark.parametrize("quitter", [0, 1])
@pytest.mark.parametrize("how", ["free", "abort"])
def test_a_peer_that_gives_up_is_a_peer_error(ctx, quitter, how):
    request = ctx.matched_one_way(ctx.array(np.zeros(100_000)), tag=17)
    ctx.run(request)
    if ctx.rank == quitter:
        request.free() if how == "free" else ctx.queue.abort()
    else:
        start_and_wait(ctx.queue, request)
        with pytest.raises(ms.PeerError, match=f"rank {quitter}, tag 17"):
            ctx.queue.synchronize()


@host_only
@pytest.mark.ranks(3)
def test_a_kernels_exception_spreads_down_a_chain_of_ranks(ctx):
    send, receive = ctx.matched_ring(np.zeros(1), np.zeros(1))
    if ctx.rank == 0:
        ctx.queue.enqueue_kernel(divmod, 1, 0)
    start_and_wait(ctx.queue, receive)
    start_and_wait(ctx.queue, send)
    with pytest.raises(ZeroDivisionError if ctx.rank == 0 else ms.PeerError):
        ctx.queue.synchronize()
    ctx.barrier()


@pytest.mark.ranks(1)
@pytest.mark.parametrize("is_recorded", [False, True], ids=["direct", "graph"])
def test_abort_releases_a_stuck_stream_and_skips_the_rest(ctx, is_recorded):
    queue, later = ctx.new_queue(), ctx.array([0])
    _, receive = ctx.matched_ring(ctx.array([0]), ctx.array([0]))
    if is_recorded:
        with queue.record() as graph:
            start_and_wait(queue, receive)
        # On a GPU, each replay takes room in the backlog.
        queue.enqueue_graph(graph, times=10**12 if queue.stream is None else 100)
    else:
        start_and_wait(queue, receive)
    queue.enqueue_kernel(ctx.kernels.fill, later, 1)
    event = queue.enqueue_event()
    queue.abort()
    queue.abort()
    for call in (queue.synchronize, queue.enqueue_wait, event.wait):
        with pytest.raises(ms.UsageError, match="aborted"):
            call()
    queue.free()
    assert ctx.read(later) == 0 or not ctx.can_skip_kernels
    ctx.assert_usable()


@pytest.mark.ranks(1)
def test_abort_from_another_thread_ends_synchronize(ctx):
    _send, receive = ctx.matched_ring(ctx.array([0]), ctx.array([0]))
    start_and_wait(ctx.queue, receive)
    timer = threading.Timer(0.05, ctx.queue.abort)
    timer.start()
    with pytest.raises(ms.UsageError, match="aborted"):
        ctx.queue.synchronize()
    timer.join()


@pytest.mark.ranks(1)
def test_an_exception_leaves_a_with_block_despite_a_stuck_wait(ctx):
    _send, receive = ctx.matched_ring(ctx.array([0]), ctx.array([0]))

    def fail_with_a_stuck_wait():
        with ctx.new_queue() as queue:
            start_and_wait(queue, receive)
            raise KeyError

    with pytest.raises(KeyError):
        fail_with_a_stuck_wait()


@host_only
@pytest.mark.ranks(1)
def test_a_failure_reaches_later_events_and_the_queues_that_wait_for_them(ctx):
    other, before = ctx.new_queue(), ctx.queue.enqueue_event()
    ctx.queue.enqueue_kernel(divmod, 1, 0)
    after = ctx.queue.enqueue_event()
    other.enqueue_wait(after)
    with pytest.raises(ms.Error, match="failed"):
        other.synchronize()
    with pytest.raises(ZeroDivisionError):
        after.test()
    assert before.test()


@host_only
@pytest.mark.ranks(1)
def test_free_raises_a_failure_that_nobody_has_seen(ctx):
    ctx.queue.enqueue_kernel(divmod, 1, 0)
    with pytest.raises(ZeroDivisionError):
        ctx.queue.free()


@host_only
@pytest.mark.ranks(1)
def test_free_finishes_work_whose_event_was_only_polled_with_a_timeout(ctx, hold):
    done, release = [], hold(ctx.queue)
    event = ctx.queue.enqueue_event()
    ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.1)
    ctx.queue.enqueue_kernel(done.append, True)
    with pytest.raises(ms.Timeout):
        event.wait(timeout=0)
    release()
    event.wait()
    ctx.queue.free()
    assert done


def test_collect_does_not_hang_on_a_rank_that_has_given_up(ctx, monkeypatch):
    grid = ms.Grid(ctx.comm, 4)
    field = grid.zeros()
    if ctx.rank == 0:
        with monkeypatch.context() as patch:
            patch.setenv("MPISTREAM_TIMEOUT", "0.05")
            with pytest.raises(ms.Timeout, match="collect"):
                grid.collect(field, root=1)
    ctx.barrier()
    if ctx.rank == 1:
        monkeypatch.setenv("MPISTREAM_TIMEOUT", "0.2")
        with pytest.raises(ms.Error):
            grid.collect(field, root=1)


@pytest.mark.only(transport="shm")
@pytest.mark.parametrize("length", [1, 5000])
def test_a_sender_may_go_before_its_receiver_has_finished_the_match(ctx, length):
    request = ctx.one_way(ctx.array([0] * length))
    pending = ms.imatch(request) if ctx.rank else None
    ctx.barrier()
    if ctx.rank == 0:
        ms.match(request)
        request.free()
    ctx.barrier()
    if ctx.rank == 1:
        pending.wait()
        with pytest.raises(ms.PeerError, match="rank 0"):
            ctx.run(request)


def test_a_send_to_a_rank_that_has_freed_its_comm_does_not_succeed(ctx):
    comm, buffer = ms.Comm(ctx.mpi), ctx.array([1])
    request = comm.send_init(buffer, 1) if ctx.rank == 0 else comm.recv_init(buffer, 0)
    ms.match(request)
    if ctx.rank == 0:
        start_and_wait(ctx.queue, request)
    ctx.barrier()
    if ctx.rank == 1:
        comm.free()
    else:
        with pytest.raises((ms.PeerError, ms.TransportError), match="send to rank 1"):
            ctx.queue.synchronize()
        comm.free()


@pytest.mark.only(transport="shm")
def test_a_late_sender_does_not_write_a_receive_that_was_given_up(ctx):
    buffer = ctx.array(np.full(140_000, 5 - ctx.rank), "comm")  # too long to be staged
    request = ctx.matched_one_way(buffer)
    if ctx.rank == 1:
        start_and_wait(ctx.queue, request)
        with pytest.raises(ms.Timeout):
            ctx.queue.synchronize(0.1)
        ctx.queue.abort()
        request.free()
    ctx.barrier()
    if ctx.rank == 0:
        start_and_wait(ctx.queue, request)
        with pytest.raises(ms.PeerError):
            ctx.queue.synchronize()
    ctx.barrier()
    assert (ctx.read(buffer) == 5 - ctx.rank).all()


@host_only
def test_free_warns_of_work_that_it_gives_up(ctx):
    request = ctx.matched_one_way(ctx.array([1]))
    if ctx.rank == 1:
        start_and_wait(ctx.queue, request)
        with pytest.raises(ms.Timeout):
            ctx.queue.synchronize(0.05)
        with pytest.warns(RuntimeWarning, match="aborting queued work"):
            ctx.queue.free()
    ctx.barrier()
