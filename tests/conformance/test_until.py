"""Graphs that run until a flag is set."""

import numpy as np
import pytest

import mpistream as ms

host_only = pytest.mark.only(stream="host")


class Countdown:
    """A graph with a ring of messages. Its flag is the second byte of a count that reaches 256."""

    def __init__(self, ctx, agrees=True):
        self.ctx, self.count, self.incoming, agreed = ctx, *(ctx.array([0]) for _ in range(3))
        self.ring = ctx.matched_ring(self.count, self.incoming)
        ms.match(verdict := ctx.comm.allreduce_init(self.count, agreed, "max"))
        self._agreed, self.replays = agreed if agrees else self.count, ctx.array([0])
        self.flag = self._agreed.view(np.uint8)[1:2]
        with ctx.queue.record() as self.graph:
            ctx.queue.enqueue_kernel(ctx.kernels.add, self.count, 1)
            ctx.queue.enqueue_kernel(ctx.kernels.add, self.replays, 1)
            ctx.queue.enqueue(*self.ring, verdict)

    def enqueue(self, stop_after, times=10**12):
        for array in (self.count, self._agreed):
            self.ctx.queue.enqueue_kernel(self.ctx.kernels.fill, array, 256 - stop_after)
        self.ctx.queue.enqueue_graph(self.graph, times, until=self.flag)


@pytest.mark.ranks(1, 2, 4)
def test_the_flag_or_the_cap_ends_it_and_the_requests_stay_usable(ctx):
    loop, total = Countdown(ctx), 0
    for stop_after, times in [(5, 10**12), (0, 9), (7, 3), (4, 4), (3, 0), (1, 2), (40, 2**63 - 1)]:
        loop.enqueue(stop_after, times)
        ctx.queue.synchronize()
        total += min(stop_after, times)
        assert ctx.read(loop.replays) == total
        ctx.queue.enqueue_kernel(ctx.kernels.fill, loop.count, ctx.rank + total)
        ctx.run(*loop.ring)
        assert ctx.read(loop.incoming) == ctx.left + total
    ctx.queue.enqueue_graph(loop.graph, 3)
    ctx.queue.synchronize()
    assert ctx.read(loop.replays) == total + 3
    assert ctx.comm.stats().messages_sent[ctx.right] >= total + 10


def test_many_loops_run_in_order_with_the_work_between_them(ctx):
    loop, lengths = Countdown(ctx), np.arange(300) % 3
    log = ctx.array(np.zeros(len(lengths) + 1, np.int64))
    for length in lengths.tolist():
        loop.enqueue(length)
        ctx.queue.enqueue_kernel(ctx.kernels.append, log, loop.replays)
    ctx.queue.synchronize()
    assert np.array_equal(ctx.read(log)[1:], lengths.cumsum())


def test_the_caller_goes_on_while_the_loop_waits_for_a_peer(ctx):
    loop = Countdown(ctx)
    if ctx.rank == 0:
        loop.enqueue(4)
        with pytest.raises(ms.Timeout):
            ctx.queue.synchronize(0.02)
    ctx.barrier()
    if ctx.rank == 1:
        loop.enqueue(4)
    ctx.queue.synchronize()
    assert ctx.read(loop.replays) == 4


@pytest.mark.ranks(1)
def test_any_byte_of_any_integer_is_a_flag(ctx):
    replays = ctx.array([0])
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_kernel(ctx.kernels.add, replays, 1)
    with ctx.queue.record() as empty:
        pass
    for dtype, value in [(bool, True), (np.int8, -1), (np.uint16, 256), (np.int64, -(2**63))]:
        for given in (0, value):
            ctx.queue.enqueue_graph(graph, 2, until=ctx.array(np.array(given, dtype)))
            ctx.queue.enqueue_graph(empty, 2, until=ctx.array(np.array([given], dtype)))
    ctx.queue.synchronize()
    assert ctx.read(replays) == 4 * 2


@pytest.mark.ranks(1)
def test_a_bad_flag_is_refused(ctx):
    with ctx.queue.record() as graph:
        pass
    for flag in (True, 0, [0], ctx.array([0, 0]), ctx.array([0.0]), ctx.array([0])[:0]):
        with pytest.raises(ms.UsageError, match="until"):
            ctx.queue.enqueue_graph(graph, 5, until=flag)
    flag = ctx.array([0])
    with pytest.raises(ms.UsageError, match="cannot be recorded"), ctx.queue.record():
        ctx.queue.enqueue_graph(graph, 5, until=flag)
    if ctx.queue.stream is not None:
        with pytest.raises(ms.UsageError, match="until is on the host"):
            ctx.queue.enqueue_graph(graph, 5, until=np.zeros(1, bool))
    ctx.assert_usable()


@pytest.mark.parametrize("times", [4, 100])
def test_ranks_that_disagree_are_told_so(ctx, times):
    loop = Countdown(ctx, agrees=False)
    loop.enqueue(2)
    loop.enqueue(3 + 5 * ctx.rank, times)
    if ctx.rank == 0:
        ctx.queue.synchronize()
    else:
        with pytest.raises(ms.MatchError, match=r"disagree on the flag.*rank 0 stopped after 3"):
            ctx.queue.synchronize()
    ctx.barrier()


def test_a_time_out_in_a_loop_points_to_the_flag(ctx, monkeypatch):
    monkeypatch.setenv("MPISTREAM_TIMEOUT", "0.4")
    ctx.queue = ctx.new_queue()
    loop = Countdown(ctx)
    if ctx.rank == 0:
        loop.enqueue(3)
        with pytest.raises(ms.Timeout, match="may disagree on its flag"):
            ctx.queue.synchronize()
    ctx.barrier()


@pytest.mark.ranks(1)
def test_an_abort_ends_an_endless_loop(ctx):
    replays = ctx.array([0])
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_kernel(ctx.kernels.add, replays, 1)
    for flag in (ctx.array([False]), ctx.array([0])):
        ctx.queue.enqueue_graph(graph, 2**62, until=flag)
    with pytest.raises(ms.Timeout):
        ctx.queue.synchronize(0.05)
    ctx.queue.abort()
    ctx.queue.free()
    assert np.array_equal(ctx.read(replays), ctx.read(replays))
    assert ctx.read(replays) > 0


def test_new_counts_apply_from_the_start_after_a_loop(ctx):
    count, send = ctx.array([0]), ctx.array(np.arange(8) + 10 * ctx.rank)
    recv = ctx.array(np.zeros(8, np.int64))
    ms.match(request := ctx.comm.alltoallv_init(send, recv))
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_kernel(ctx.kernels.add, count, 1)
        ctx.queue.enqueue(request)
    for rows in (1, 3, 2):
        request.set_counts([rows, rows])
        ctx.queue.enqueue_kernel(ctx.kernels.fill, count, 256 - rows)
        ctx.queue.enqueue_graph(graph, 100, until=count.view(np.uint8)[1:2])
    ctx.queue.synchronize()
    assert ctx.read(recv)[:4].tolist() == [2 * ctx.rank + offset for offset in (0, 1, 10, 11)]
    assert ctx.comm.stats().bytes_sent[1 - ctx.rank] == 8 * (1 + 9 + 4)


@host_only
@pytest.mark.ranks(1)
def test_a_kernels_exception_ends_it(ctx):
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_kernel(divmod, 1, 0)
    ctx.queue.enqueue_graph(graph, 10**12, until=np.zeros(1, bool))
    with pytest.raises(ZeroDivisionError):
        ctx.queue.synchronize()
