"""The order between what the caller does at once and what its queues do later."""

import contextlib
import contextvars
import operator
import random
import threading
import time
from functools import partial
from types import SimpleNamespace

import numba
import numpy as np
import pytest

import mpistream as ms

host_only = pytest.mark.only(stream="host")
on_one_row = pytest.mark.only(stream="host", transport="shm")


@numba.njit
def add_one(array):
    array += 1


@pytest.mark.parametrize("is_recorded", [False, True], ids=["enqueued", "replayed"])
def test_collect_and_distribute_come_after_queued_work(ctx, is_recorded):
    grid, queue = ms.Grid(ctx.comm, (4, 6)), ctx.queue
    u = ctx.array(np.zeros(grid.local_shape, int))
    ms.match(halo := grid.halo_init(u))

    def step():
        queue.enqueue(halo)
        queue.enqueue_kernel(ctx.kernels.add, u, 1)

    with queue.record() as graph:
        step()
    for start in (0, 1000):
        for _ in range(2):
            grid.distribute(np.full(grid.shape, start), u)
            queue.enqueue_kernel(ctx.kernels.sleep, 0.05)
            for _ in range(0 if is_recorded else 20):
                step()
            queue.enqueue_graph(graph, 20 * is_recorded)
        whole = grid.collect(u)
        assert ctx.rank or (whole == start + 20).all()


@on_one_row
@pytest.mark.ranks(1)
@pytest.mark.parametrize("how", ["numba", "view", "closure", "method", "partial", "freed request"])
def test_they_find_every_way_to_an_array(ctx, how):
    grid, queue = ms.Grid(ctx.comm, 5, ghost=0), ms.Queue()
    u = np.zeros(5)
    state = SimpleNamespace(fields={"u": u})
    queue.enqueue_kernel(ctx.kernels.sleep, 0.05)
    if how == "freed request":
        queue.enqueue(*(requests := ctx.matched_ring(np.ones(5), u)))
        for request in requests:
            request.free()
    else:
        kernels = {
            "numba": (add_one, u),
            "view": (add_one, u[::-1]),
            "closure": (lambda: add_one(state.fields["u"]),),
            "method": (u.fill, 1),
            "partial": (partial(np.add, 1, 0, out=u),),
        }
        queue.enqueue_kernel(*kernels[how])
    del queue
    assert grid.collect(u).tolist() == [1] * 5


@on_one_row
def test_they_do_not_wait_for_other_work(ctx):
    grid, gate = ms.Grid(ctx.comm, 4), threading.Event()
    u, other = grid.zeros(), np.zeros(3)
    ctx.queue.enqueue_kernel(add_one, u)
    ctx.queue.enqueue_kernel(gate.wait, 30)
    ctx.queue.enqueue_kernel(add_one, other)
    whole = grid.collect(u)
    assert not other.any()
    gate.set()
    assert ctx.rank or (whole == 1).all()


@on_one_row
def test_they_raise_the_failure_that_kept_the_work_from_running(ctx):
    grid, queue = ms.Grid(ctx.comm, 4), ctx.new_queue()
    u = grid.zeros()
    queue.enqueue_kernel(divmod, 1, ctx.rank)
    queue.enqueue_kernel(add_one, u)
    with pytest.raises(ms.Error if ctx.rank else ZeroDivisionError, match="zero"):
        grid.collect(u)


@pytest.mark.only(transport="shm")
def test_they_cannot_be_recorded(ctx):
    grid = ms.Grid(ctx.comm, 4)
    u = ctx.array(np.zeros(grid.local_shape))
    with pytest.raises(ms.UsageError, match="runs at once"), ctx.queue.record():
        grid.collect(u)


@on_one_row
def test_counts_and_residuals_are_read_after_queued_work(ctx):
    counts, gradient = np.zeros(2, int), np.float32([1, 5])
    exchange = ctx.comm.alltoallv_init(np.zeros(9), np.zeros(9))
    average = ctx.comm.allreduce_init(
        gradient, np.zeros(2, "f4"), compressor=ms.compression.TopK(0.5)
    )
    ms.match(exchange, average)
    for step in (1, 2):
        ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.03)
        ctx.queue.enqueue_kernel(add_one, counts)
        assert exchange.set_counts(counts).tolist() == [step, step]
        ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.03)
        ctx.queue.enqueue(average)
        assert average.residual.tolist() == [step, 0]


def halve(array):
    array *= 0.5


@on_one_row
@pytest.mark.parametrize("how", ["first", "last", "cell", "alone", "attribute", "hidden", "large"])
def test_array_code_in_a_recording_is_refused(ctx, how):
    grid, queue = ms.Grid(ctx.comm, (4000, 5000) if how == "large" else (6, 6)), ctx.queue
    u, solver = grid.zeros(), SimpleNamespace(fields=[np.ones(3)])
    ms.match(halo := grid.halo_init(u))
    queue.enqueue_kernel(ctx.kernels.sleep, 0.02)
    queue.enqueue_kernel(u.fill, 1)
    alone, hidden = np.ones(3), partial(halve, u)

    def record():
        with queue.record():
            if how == "first":
                u[...] *= 0.5
            queue.enqueue(halo)
            if how in ("last", "large"):
                u[grid.block] *= 0.5
            elif how == "cell":
                u[2, 2] = 7
            elif how == "alone":
                halve(alone)
            elif how == "attribute":
                solver.fields[0] += 1

    def record_with_no_name():
        with queue.record():
            hidden()

    with pytest.raises(ms.UsageError, match=r"changed inside record\(\).*enqueue_kernel"):
        record_with_no_name() if how == "hidden" else record()
    ctx.assert_usable()


@on_one_row
def test_what_others_change_meanwhile_is_no_fault_of_the_block(ctx):
    buffer, counter, gate = ctx.array([ctx.rank + 1] * 100, "comm"), np.zeros(1), threading.Event()
    request = ctx.matched_one_way(buffer, ready=True)
    with ctx.new_queue().record():
        ctx.barrier()
        if ctx.rank == 0:
            ctx.run(request)
        ctx.barrier()
        assert (buffer == 1).all()
    ctx.queue.enqueue_kernel(gate.wait, 30)
    ctx.queue.enqueue_kernel(add_one, counter)
    done = ctx.queue.enqueue_event()
    with ctx.queue.record():
        gate.set()
        done.wait()
        assert counter == 1


@host_only
@pytest.mark.parametrize("memory", ["ordinary", "comm"])
@pytest.mark.parametrize("kind", ["standard", "ready", "bcast", "mpi"])
def test_after_an_abort_free_gives_the_buffer_back(ctx, memory, kind):
    buffer, queue = ctx.array(np.full(1 << 22, 1 - ctx.rank), memory), ctx.new_queue()
    if kind in ("bcast", "mpi"):
        request = ctx.comm.bcast_init(buffer, algorithm="mpi" if kind == "mpi" else "ring")
    else:
        request = ctx.one_way(buffer, ready=kind == "ready")
    ms.match(request)
    ctx.barrier()
    queue.enqueue(request)
    if ctx.rank == 1:
        deadline = time.monotonic() + 0.2
        while not buffer[::4096].any() and time.monotonic() < deadline:  # until it is under way
            time.sleep(0)
        queue.abort()
        request.free()
        buffer[::-1] = 7
    else:
        with contextlib.suppress(ms.Error):
            queue.synchronize()
    ctx.barrier()
    time.sleep(0.05)
    assert (buffer == 1 + 6 * ctx.rank).all()


@on_one_row
def test_a_ready_send_does_not_write_a_receive_that_was_freed(ctx):
    buffer = ctx.array(np.full(10_000, 1 - ctx.rank), "comm")
    request = ctx.matched_one_way(buffer, ready=True)
    if ctx.rank == 1:
        request.free()
    ctx.barrier()
    if ctx.rank == 0:
        with pytest.raises(ms.PeerError, match="rank 1"):
            ctx.run(request)
    ctx.barrier()
    assert (ctx.read(buffer) == 1 - ctx.rank).all()


@numba.njit
def seed(value):
    np.random.seed(value)
    random.seed(value)


@numba.njit
def draw(log):
    log[0] += 1
    log[int(log[0])] = np.random.normal() + random.random()


@on_one_row
@pytest.mark.ranks(1)
@pytest.mark.parametrize("is_wrapped", [False, True], ids=["numba", "python"])
def test_kernels_continue_the_callers_random_numbers(ctx, is_wrapped):
    def program(call, replay, synchronize):
        log = np.zeros(16)
        kernel = (lambda: draw(log),) if is_wrapped else (draw, log)
        for value in (1, 1, 2):
            seed(value)
            call(*kernel)
            replay(kernel, 2)
        synchronize()
        draw(log)
        call(*kernel)
        synchronize()
        return log.tolist()

    def replay(kernel, times):
        with ctx.queue.record() as graph:
            ctx.queue.enqueue_kernel(*kernel)
        ctx.queue.enqueue_graph(graph, times)

    directly = program(operator.call, lambda k, n: [operator.call(*k) for _ in range(n)], int)
    assert program(ctx.queue.enqueue_kernel, replay, ctx.queue.synchronize) == directly


@on_one_row
@pytest.mark.ranks(1)
def test_no_number_is_drawn_twice(ctx):
    logs, queues = np.zeros((3, 9)), [ctx.queue, ctx.new_queue()]
    seed(3)
    for _ in range(8):
        queues[0].enqueue_kernel(draw, logs[0])
        queues[1].enqueue_kernel(draw, logs[1])
        draw(logs[2])
        queues[0].synchronize()
    queues[1].synchronize()
    assert len(np.unique(logs[:, 1:])) == 24


@on_one_row
@pytest.mark.ranks(1)
def test_a_python_kernel_has_its_callers_context(ctx):
    variable, seen = contextvars.ContextVar("variable", default=0), []
    token = variable.set(5)
    ctx.queue.enqueue_kernel(lambda: seen.append(variable.get()))
    variable.reset(token)
    ctx.queue.enqueue_kernel(lambda: seen.append(variable.get()))
    with np.errstate(divide="raise"):
        ctx.queue.enqueue_kernel(np.divide, np.ones(1), 0)
    with pytest.raises(FloatingPointError):
        ctx.queue.synchronize()
    assert seen == [5, 0]


@on_one_row
@pytest.mark.ranks(1)
@pytest.mark.parametrize("is_compiled", [False, True], ids=["python", "numba"])
def test_an_exception_names_its_kernel_and_its_replay(ctx, is_compiled):
    def count_down(left):
        left[0] -= 1
        left[1] = 1 // int(left[0])

    with ctx.queue.record() as inner:
        ctx.queue.enqueue_kernel(add_one, np.zeros(1))
        ctx.queue.enqueue_kernel(
            numba.njit(count_down) if is_compiled else count_down, np.full(2, 14)
        )
    with ctx.queue.record() as outer:
        ctx.queue.enqueue_graph(inner, 2)
    ctx.queue.enqueue_graph(outer, 10)
    with pytest.raises(ZeroDivisionError) as raised:
        ctx.queue.synchronize()
    assert raised.value.__notes__ == ["raised by the kernel count_down, in replay 7 of its graph"]


@host_only
@pytest.mark.ranks(1)
def test_graphs_nest_100_deep(ctx):
    incoming = np.zeros(1)
    with ctx.queue.record() as graph:
        ctx.queue.enqueue(*ctx.matched_ring(np.ones(1), incoming))
    for _ in range(99):
        inner = graph
        with ctx.queue.record() as graph:
            ctx.queue.enqueue_graph(inner)
    with ctx.queue.record(), pytest.raises(ms.UsageError, match="at most 100 deep"):
        ctx.queue.enqueue_graph(graph)
    ctx.queue.enqueue_graph(graph)
    ctx.queue.synchronize()
    assert incoming == 1
