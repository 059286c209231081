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
