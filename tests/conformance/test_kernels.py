"""Numba functions and plain callables on the host stream."""

import ctypes
import functools
import operator
import sys
import threading
import weakref

import numpy as np
import pytest

import mpistream as ms

# Compiling is slow, and kernels meet neither MPI nor a transport.
pytestmark = [pytest.mark.ranks(1), pytest.mark.only(name="mpich-shm")]


@functools.cache
def njit(function, *signatures, **options):
    import numba  # here, so that the other ranks are spared it

    return numba.njit(*signatures, **options)(function)


class KernelError(Exception):
    pass


def store(out, value=7.0):
    out[0] = value


def sum_parts(out, pair, arrays):
    out[0] = pair[0] + pair[1] + arrays[0][1, 0] + arrays[1][0]
    return out.copy()


def fail(kind):
    if kind == 1:
        raise KernelError("static")
    if kind == 2:
        raise KernelError("dynamic", kind * 21)
    return 1 // kind


def test_a_numba_kernel_runs_while_the_caller_holds_the_gil(ctx):
    out, other = np.zeros(1), ctx.new_queue()
    send, receive = ctx.matched_ring(np.zeros(1), np.zeros(1))
    ctx.queue.enqueue_start(receive)
    ctx.queue.enqueue_wait(receive)
    ctx.queue.enqueue_kernel(njit(store), out, 2.0)
    libc = ctypes.PyDLL(None)  # its calls keep the GIL
    poll = functools.partial(libc.usleep, 1000), functools.partial(memoryview(out).__getitem__, 0)
    steps = [functools.partial(other.enqueue_start, send), *poll * 10_000]
    assert any(map(operator.call, steps))  # with no bytecode between them to hand the GIL over
    other.enqueue_wait()
    assert out == 2


@pytest.mark.parametrize(
    ("signatures", "arguments", "expected"),
    [((), (), 7), ((), (np.int8(-3),), -3), (("void(float64[:], float32)",), (2**24 + 1,), 2**24)],
    ids=["default", "numpy-scalar", "cast"],
)
def test_arguments_are_passed_as_in_a_direct_call(ctx, signatures, arguments, expected):
    out = np.zeros(1)
    ctx.queue.enqueue_kernel(njit(store, *signatures), out, *arguments)
    ctx.queue.synchronize()
    assert out == expected


def test_tuples_strided_arrays_and_a_result(ctx):
    out = np.zeros(1)
    arrays = (np.arange(6).reshape(2, 3).T, np.arange(50.0)[::-10])
    ctx.queue.enqueue_kernel(njit(sum_parts), out, (100, 0.5), arrays)
    ctx.queue.synchronize()
    assert out == 150.5


@pytest.mark.parametrize(
    "options", [None, {}, {"forceobj": True}], ids=["plain", "numba", "object"]
)
def test_scalars_are_bound_and_arrays_kept_until_the_kernel_has_run(ctx, hold, options):
    kernel = store if options is None else njit(store, **options)
    out, temporary = np.zeros(5), np.zeros(1)
    is_alive = weakref.ref(temporary)
    release = hold(ctx.queue)
    for index in range(5):
        ctx.queue.enqueue_kernel(kernel, out[index:], index + 0.5)
    ctx.queue.enqueue_kernel(kernel, temporary, 1.0)
    del temporary
    assert is_alive() is not None
    assert not out.any()
    release()
    ctx.queue.synchronize()
    assert out.tolist() == [0.5, 1.5, 2.5, 3.5, 4.5]
    assert is_alive() is None


def test_arguments_that_do_not_compile_raise_at_the_call(ctx):
    from numba.core.errors import TypingError

    with pytest.raises((TypingError, ms.UsageError)):
        ctx.queue.enqueue_kernel(njit(store), 1.0, 2.0)
    ctx.assert_usable()


@pytest.mark.parametrize("is_compiled", [False, True], ids=["plain", "numba"])
@pytest.mark.parametrize("is_recorded", [False, True], ids=["direct", "graph"])
@pytest.mark.parametrize(
    ("kind", "error", "args"),
    [
        (0, ZeroDivisionError, None),
        (1, KernelError, ("static",)),
        (2, KernelError, ("dynamic", 42)),
    ],
    ids=["division", "static", "dynamic"],
)
def test_an_exception_is_raised_as_itself_and_skips_later_work(
    ctx, is_compiled, is_recorded, kind, error, args
):
    kernel, later = njit(fail) if is_compiled else fail, []
    if is_recorded:
        with ctx.queue.record() as graph:
            ctx.queue.enqueue_kernel(kernel, kind)
            ctx.queue.enqueue_kernel(later.append, "in the graph")
        ctx.queue.enqueue_graph(graph, times=10**12)
        del graph
    else:
        ctx.queue.enqueue_kernel(kernel, kind)
    ctx.queue.enqueue_kernel(later.append, "after")
    with pytest.raises(error) as caught:
        ctx.queue.synchronize()
    assert args in (None, caught.value.args)
    with pytest.raises(ms.UsageError, match=f"only be freed.*{error.__name__}"):
        ctx.queue.synchronize()
    assert not later


def test_any_callable_runs_in_order_off_the_callers_thread(ctx):
    log = []
    ctx.queue.enqueue_kernel(log.append, 1)
    ctx.queue.enqueue_kernel(functools.partial(log.extend, [2, 3]))
    ctx.queue.enqueue_kernel(lambda: log.append(threading.get_ident()))
    ctx.queue.synchronize()
    assert log[:3] == [1, 2, 3]
    assert log[3] != threading.get_ident()


def test_a_kernel_cannot_end_the_process(ctx):
    ctx.queue.enqueue_kernel(sys.exit, 3)
    with pytest.raises(SystemExit):
        ctx.queue.synchronize()


CALLS = {
    "synchronize": lambda ctx, _: ctx.queue.synchronize(),
    "start": lambda ctx, request: ctx.queue.enqueue_start(request),
    "wait": lambda ctx, _: ctx.queue.enqueue_wait(),
    "kernel": lambda ctx, _: ctx.queue.enqueue_kernel(print),
    "event": lambda ctx, _: ctx.queue.enqueue_event(),
    "record": lambda ctx, _: ctx.queue.record().__enter__(),
    "free": lambda ctx, _: ctx.queue.free(),
    "abort": lambda ctx, _: ctx.queue.abort(),
    "match": lambda _, request: ms.match(request),
    "init": lambda ctx, _: ctx.comm.send_init(np.zeros(1), 0),
    "comm": lambda ctx, _: ms.Comm(ctx.mpi),
    "comm-free": lambda ctx, _: ctx.comm.free(),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_kernel_may_not_call_mpistream(ctx, call):
    send, _ = ctx.matched_ring(np.zeros(1), np.zeros(1))
    ctx.queue.enqueue_kernel(CALLS[call], ctx, send)
    with pytest.raises(ms.UsageError, match="kernel"):
        ctx.queue.synchronize(timeout=10)


def of_every_kind(out, a, b, c, d, e, f, g, h, pair, matrix, none):
    out[0] = a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + pair[0] * pair[1][0]
    out[1] = matrix[1, 2] + matrix.shape[0] + matrix.T[0, 1] + matrix.size + none[()]


def of_many_arrays(out, *arrays):
    for array in arrays:
        out += array[1, 1, 1]


def test_a_call_that_keeps_coming_passes_its_arguments_as_a_direct_one(ctx):
    """The fourth call with the same types and shapes takes another path than the first."""
    kernel, matrix = njit(of_every_kind), np.arange(24.0).reshape(4, 6)
    frozen = matrix[:3].copy()
    frozen.flags.writeable = False
    for view in (matrix, matrix.T, matrix[::-1, ::2], frozen):
        for step in range(5):
            scalars = -step, 0.5 * step, True, np.float32(1.5), np.int8(-3), np.uint16(60_000)
            args = (
                *scalars,
                np.float64(step),
                np.bool_(step % 2),
                (step, (2.5,)),
                view,
                np.array(step),
            )
            ours, theirs = np.zeros((2, 2))
            ctx.queue.enqueue_kernel(kernel, ours, *args)
            kernel(theirs, *args)
            ctx.queue.synchronize()
            assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("count", [1, 8, 20])
def test_many_arguments(ctx, count):
    out, arrays = np.zeros(1), [np.full((2, 2, 2), n + 1.0) for n in range(count)]
    for _ in range(5):
        ctx.queue.enqueue_kernel(njit(of_many_arrays), out, *arrays)
    ctx.queue.synchronize()
    assert out == 5 * count * (count + 1) / 2


def scaled(out, value=1.0, shift=0.0, *, factor=1.0):
    out[0] = value * factor + shift


@pytest.mark.parametrize("is_compiled", [False, True], ids=["plain", "numba"])
def test_keyword_arguments(ctx, is_compiled):
    out, kernel = np.zeros(1), njit(scaled) if is_compiled else scaled
    ctx.queue.enqueue_kernel(kernel, factor=3.0, out=out, shift=0.5)
    ctx.queue.synchronize()
    assert out == 3.5


def test_a_call_that_keeps_coming_keeps_its_arrays_and_raises_its_exception(ctx, hold):
    for _ in range(5):
        ctx.queue.enqueue_kernel(njit(store), np.zeros(1), 1.0)
        ctx.queue.enqueue_kernel(njit(fail), 3)
        ctx.queue.synchronize()
    release, temporary = hold(ctx.queue), np.zeros(1)
    is_alive = weakref.ref(temporary)
    ctx.queue.enqueue_kernel(njit(store), temporary, 1.0)
    del temporary
    assert is_alive() is not None
    release()
    ctx.queue.synchronize()
    assert is_alive() is None
    ctx.queue.enqueue_kernel(njit(fail), 2)
    with pytest.raises(KernelError) as caught:
        ctx.queue.synchronize()
    assert caught.value.args == ("dynamic", 42)
    assert "the kernel fail" in caught.value.__notes__[0]


def counted_by_an_argument(out, work, count):
    for step in range(count):
        out[0] += np.sin(out[0] + step)


def counted_by_an_array(out, work, count):
    for step in range(work[0]):
        out[0] += np.sin(out[0] + step)


def counted_by_hand(out, work, count):
    step = 0
    while step < work[0]:
        out[0] += np.sin(out[0] + step)
        step += 1


def left_early(out, work, count):
    for step in range(30_000_000):
        if step >= work[0]:
            break
        out[0] += np.sin(out[0] + step)


def guarded(out, work, count):
    if work[0] > 1:
        for step in range(30_000_000):
            out[0] += np.sin(out[0] + step)


@pytest.mark.parametrize(
    "function", [counted_by_an_argument, counted_by_an_array, counted_by_hand, left_early, guarded]
)
def test_a_kernel_that_used_to_be_brief_does_not_outlast_a_time_out(ctx, function):
    """A caller that ran it would find it finished."""
    out, work = np.zeros(1), np.ones(1, int)
    for _ in range(10):
        ctx.queue.enqueue_kernel(njit(function), out, work, 1)
        ctx.queue.synchronize()
    work[0] = 30_000_000
    count = int(work[0]) if function is counted_by_an_argument else 1
    ctx.queue.enqueue_kernel(njit(function), out, work, count)
    with pytest.raises(ms.Timeout):
        ctx.queue.synchronize(timeout=0.001)
    ctx.queue.synchronize()


def add_one(total):
    for index in range(len(total)):
        total[index] += 1


def test_a_replay_that_the_caller_began_goes_on_after_its_time_out(ctx):
    total, other = np.zeros(1), ctx.new_queue()
    send, receive = ctx.matched_ring(np.zeros(1), np.zeros(1))
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_kernel(njit(add_one), total)
        ctx.queue.enqueue(receive)
        ctx.queue.enqueue_kernel(njit(add_one), total)
    for step in range(8):
        ctx.queue.enqueue_graph(graph, 2)
        for _ in range(2):
            with pytest.raises(ms.Timeout):
                ctx.queue.synchronize(timeout=0.002)
            other.enqueue(send)
            other.synchronize()
        ctx.queue.synchronize()
        assert total == 4 * (step + 1)
