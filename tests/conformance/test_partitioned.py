"""Partitioned requests, whose parts kernels mark and await."""

import time

import numpy as np
import pytest

import mpistream as ms

LAYOUTS = {
    "flat": lambda ctx, count: ctx.array(np.zeros(count, np.int64)),
    "comm": lambda ctx, count: ctx.array(np.zeros(count, np.int64), "comm"),
    "every other": lambda ctx, count: ctx.array(np.zeros(2 * count, np.int64))[::2],
    "block": lambda ctx, count: ctx.array(np.zeros((5, count // 5 + 3), np.int64))[:, 1:-2],
}


class Ring:
    """Each rank fills the parts for the one on its right, and copies those from its left."""

    def __init__(self, ctx, count=60, sent=4, received=4, layouts=("flat", "flat")):
        self.ctx, self.kernels, self.parts = ctx, ctx.part_kernels, (sent, received)
        self.outgoing, self.incoming = (LAYOUTS[name](ctx, count) for name in layouts)
        self.stamp, self.result = ctx.array([1000 * ctx.rank]), ctx.array([-1])
        self.copy = ctx.array(np.zeros(count, np.int64))
        self.send = ctx.comm.psend_init(self.outgoing, sent, ctx.right)
        self.receive = ctx.comm.precv_init(self.incoming, received, ctx.left)
        ms.match(self.send, self.receive)

    def produce(self):
        enqueue = self.ctx.queue.enqueue_kernel
        enqueue(self.ctx.kernels.add, self.stamp, 1)
        enqueue(self.kernels.produce, self.send.handle, self.outgoing, self.parts[0], self.stamp)

    def consume(self):
        arguments = self.receive.handle, self.incoming, self.parts[1], self.copy
        self.ctx.queue.enqueue_kernel(self.kernels.consume, *arguments)

    def call(self, name, request, part):
        self.ctx.queue.enqueue_kernel(self.kernels.call, name, request.handle, part, self.result)

    def step(self, consumes=True):
        self.ctx.queue.enqueue_start(self.receive, self.send)
        self.produce()
        if consumes:
            self.consume()
        self.ctx.queue.enqueue_wait(self.receive, self.send)

    def expected(self, steps):
        return np.arange(self.incoming.size) + 1000 * self.ctx.left + steps

    def check(self, steps, consumed=True):
        self.ctx.queue.synchronize()
        for array in (self.incoming, self.copy)[: 1 + consumed]:
            assert np.array_equal(self.ctx.read(array).ravel(), self.expected(steps))


@pytest.mark.ranks(1, 2, 4)
@pytest.mark.parametrize(
    ("count", "sent", "received"),
    [(90, 18, 5), (90, 1, 9), (0, 3, 2), (600, 600, 2), (120_000, 6, 4)],
)
def test_the_ends_may_have_any_parts(ctx, count, sent, received):
    ring = Ring(ctx, count, sent, received)
    for step in range(1, 5):
        ring.step(consumes=step != 3)
        ring.check(step, consumed=step != 3)
    assert ctx.comm.stats().bytes_sent[ctx.right] == 4 * 8 * count


@pytest.mark.parametrize("count", [60, 60_000])
@pytest.mark.parametrize(
    "layouts", [("comm", "comm"), ("block", "every other"), ("every other", "block")], ids=str
)
def test_parts_follow_the_order_of_the_indices(ctx, count, layouts):
    ring = Ring(ctx, count, 3, 4, layouts)
    for step in (1, 2, 3):
        ring.step()
        ring.check(step)


@pytest.mark.ranks(2, 4)
def test_graphs_and_loops_replay_them(ctx):
    ring, other = Ring(ctx), ctx.array([0])
    whole = ctx.matched_ring(ring.stamp, other)  # the same peers and tag
    with ctx.queue.record() as graph:
        ring.step()
        ctx.queue.enqueue(*whole)
    ctx.queue.enqueue_graph(graph, 40)
    ring.check(40)
    ctx.queue.enqueue_graph(graph, 7, until=ctx.array([0]))
    ring.check(47)
    assert ctx.read(other) == 1000 * ctx.left + 47


def test_parts_travel_while_the_kernel_runs(ctx):
    ring = Ring(ctx, 8, 8, 8)
    arguments = ring.send.handle, ring.receive.handle, ring.outgoing, ring.incoming, ctx.rank == 0
    for _ in range(3):
        ctx.queue.enqueue_kernel(ctx.kernels.fill, ring.incoming, -9)
        ctx.queue.enqueue_start(ring.send, ring.receive)
        ctx.queue.enqueue_kernel(ring.kernels.rally, *arguments)
        ctx.queue.enqueue_wait(ring.send, ring.receive)
        ctx.queue.synchronize()
        assert ctx.read(ring.incoming).tolist() == list(range(2 - ctx.rank, 17, 2))


@pytest.mark.parametrize("count", [8, 80_000])
@pytest.mark.parametrize("layout", ["flat", "comm"])
def test_nothing_lands_before_the_receive_starts_and_pready_does_not_wait(ctx, count, layout):
    ring = Ring(ctx, count, layouts=(layout, layout))
    for step in (1, 2, 3):
        before = ctx.read(ring.incoming)
        ctx.queue.enqueue_start(ring.send)
        ring.produce()
        ctx.queue.synchronize()
        ctx.barrier()
        time.sleep(0.01)
        assert np.array_equal(ctx.read(ring.incoming), before)
        ctx.queue.enqueue_start(ring.receive)
        ctx.queue.enqueue_wait(ring.receive, ring.send)
        ring.check(step, consumed=False)


def test_parrived_tells_the_parts_apart(ctx):
    ring = Ring(ctx)

    def ask(name, part):
        ring.call(name, ring.receive, part)
        ctx.queue.synchronize()
        return ctx.read(ring.result)[0]

    for first in (2, 0):
        ctx.queue.enqueue_start(ring.send, ring.receive)
        ring.call("pready", ring.send, first)
        assert ask("pwait", first)
        assert [ask("parrived", part) for part in range(4)] == [part == first for part in range(4)]
        ctx.barrier()
        for part in {0, 1, 2, 3} - {first}:
            ring.call("pready", ring.send, part)
        ctx.queue.enqueue_wait(ring.send, ring.receive)
        assert ask("parrived", 1)


def test_requests_with_one_tag_pair_in_order(ctx):
    kernels, stamps = ctx.part_kernels, [ctx.array([100 * index]) for index in range(3)]
    arrays = [ctx.array(np.zeros(12, np.int64)) for _ in stamps]
    init = ctx.comm.psend_init if ctx.rank == 0 else ctx.comm.precv_init
    requests = [init(array, 2 + index, 1 - ctx.rank) for index, array in enumerate(arrays)]
    ms.match(*requests)
    ctx.queue.enqueue_start(*requests)
    for index in range(3 * (ctx.rank == 0)):
        arguments = requests[index].handle, arrays[index], 2 + index, stamps[index]
        ctx.queue.enqueue_kernel(kernels.produce, *arguments)
    ctx.queue.enqueue_wait(*requests)
    ctx.queue.synchronize()
    assert [ctx.read(array)[-1] for array in arrays] == [11, 111, 211]


@pytest.mark.ranks(1)
def test_proc_null_takes_parts_and_gives_them_at_once(ctx):
    from mpi4py import MPI

    ctx.left = ctx.right = MPI.PROC_NULL
    ring = Ring(ctx)
    for _ in range(2):
        ring.step()
        ring.call("parrived", ring.receive, 3)
    ctx.queue.synchronize()
    assert ctx.read(ring.result) == 1
    assert not ctx.read(ring.incoming).any()


MISUSES = {
    "twice": ("pready", "send", 2, "part 2 was marked twice"),
    "too high": ("pready", "send", 4, "part 4 is out of range: it must be from 0 to 3"),
    "negative": ("pwait", "receive", -1, "part -1 is out of range"),
    "marking a receive": ("pready", "receive", 1, "part 1 was marked, but a receive's handle"),
    "awaiting a send": ("parrived", "send", 1, "part 1 was awaited, but a send's handle"),
}


def fails(ctx, error, message):
    """Both ranks have made the mistake, so one may hear of the other's first."""
    with pytest.raises((error, ms.PeerError)) as caught:
        ctx.queue.synchronize()
    errors = ctx.mpi.allgather(caught.value)
    assert any(isinstance(each, error) and message in str(each) for each in errors), errors


@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("misuse", MISUSES)
def test_a_wrong_call_fails_the_queue_and_names_the_part(ctx, misuse):
    ring, (name, end, part, message) = Ring(ctx), MISUSES[misuse]
    ring.step()
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_start(ring.send, ring.receive)
        ring.produce()
        ring.call(name, getattr(ring, end), part)
        ctx.queue.enqueue_wait(ring.send, ring.receive)
    ctx.queue.enqueue_graph(graph)
    fails(ctx, ms.UsageError, message)


def test_a_part_that_is_never_marked_is_named(ctx):
    ring = Ring(ctx)
    ring.step()
    ctx.queue.enqueue_start(ring.send, ring.receive)
    for part in (0, 3):
        ring.call("pready", ring.send, part)
    ctx.queue.enqueue_wait(ring.receive, ring.send)
    fails(ctx, ms.UsageError, "step 2: part 1 was never marked with pready, nor were 1 more")


@pytest.mark.ranks(1)
def test_a_mark_after_the_wait_is_refused(ctx):
    ring = Ring(ctx)
    ring.step()
    ring.call("pready", ring.send, 1)
    fails(ctx, ms.UsageError, "part 1 was used while the request was not started")


@pytest.mark.parametrize("cause", ["time-out", "abort", "peer"])
def test_a_failure_releases_pwait(ctx, monkeypatch, cause):
    if cause == "time-out":
        monkeypatch.setenv("MPISTREAM_TIMEOUT", "0.4")
        ctx.queue = ctx.new_queue()
    ring = Ring(ctx)
    if ctx.rank == 0:
        ctx.queue.enqueue_start(ring.receive)
        ring.call("pwait", ring.receive, 2)
        if cause == "abort":
            with pytest.raises(ms.Timeout):
                ctx.queue.synchronize(0.05)
            ctx.queue.abort()
        else:
            with pytest.raises(ms.PeerError if cause == "peer" else ms.Timeout, match="rank 1"):
                ctx.queue.synchronize()
        ctx.queue.free()
        assert ctx.read(ring.result) == 0
    elif cause == "peer":
        time.sleep(0.05)
        ring.send.free()
    ctx.barrier()


def test_nothing_is_freed_behind_a_kernel_in_pwait(ctx):
    """On a GPU, a free would wait for that kernel, and so keep this rank from its next call."""
    ring, old = Ring(ctx), Ring(ctx)
    old.step()
    old.check(1)
    ctx.queue.enqueue_start(ring.send, ring.receive)
    if ctx.rank == 0:
        ring.call("pwait", ring.receive, 0)
        old.send.free()
        old.receive.free()
        with pytest.raises(ms.Timeout):
            ctx.queue.synchronize(0.05)
    ctx.barrier()
    ring.produce()
    ctx.queue.enqueue_wait(ring.send, ring.receive)
    ring.check(1, consumed=False)


def test_ends_that_differ_do_not_match(ctx):
    array = ctx.array(np.zeros(8 + 4 * ctx.rank))
    init = ctx.comm.psend_init if ctx.rank == 0 else ctx.comm.precv_init
    with pytest.raises(ms.MatchError, match=r"64.*96|96.*64"):
        ms.match(init(array, 4, 1 - ctx.rank))
    request = init(array, 4, 1, tag=1) if ctx.rank == 0 else ctx.comm.recv_init(array, 0, tag=1)
    with pytest.raises(ms.Timeout, match=r"has offered a (partitioned send|receive) with"):
        ms.match(request, timeout=0.1)
    ctx.assert_usable()


@pytest.mark.ranks(1)
def test_bad_arguments_are_refused(ctx):
    array = ctx.array(np.zeros(12))
    for init in (ctx.comm.psend_init, ctx.comm.precv_init):
        for partitions in (0, -1, 2.0, None, 2**20 + 1):
            with pytest.raises(ms.UsageError, match="partitions"):
                init(array, partitions, 0)
        with pytest.raises(ms.UsageError, match="12 elements do not divide into 5 equal parts"):
            init(array, 5, 0)
    for request in (ctx.comm.psend_init(array, 3, 0), *ctx.matched_ring(array[:6], array[6:])):
        with pytest.raises(ms.UsageError, match="only a matched partitioned request"):
            request.handle  # noqa: B018
    ctx.assert_usable()


@pytest.mark.only(name="mpich-shm")
def test_numba_threads_mark_and_await_parts(ctx):
    import numba

    from mpistream.device import parrived, pready, pwait

    @numba.njit(parallel=True)
    def swap(send, receive, outgoing, incoming, copy, stamp):
        stamp[0] += 1
        for part in numba.prange(outgoing.size):
            outgoing[part] = part + stamp[0]
            pready(send, part)
        for part in numba.prange(incoming.size):
            if pwait(receive, part) and parrived(receive, part):
                copy[part] = incoming[part]

    ring = Ring(ctx, 1000, 1000, 1000)
    handles = ring.send.handle, ring.receive.handle
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_start(ring.send, ring.receive)
        ctx.queue.enqueue_kernel(
            swap, *handles, ring.outgoing, ring.incoming, ring.copy, ring.stamp
        )
        ctx.queue.enqueue_wait(ring.send, ring.receive)
    ctx.queue.enqueue_graph(graph, 20)
    ring.check(20)
    with pytest.raises(ms.UsageError, match="handle"):
        numba.njit(lambda handle: pready(handle, 0))(0)
