"""Turns a function and its arguments into something that the host stream can call."""

import itertools
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from mpistream._base.native import address_of, ffi, lib
from mpistream._queues.caller_state import as_if_called_now
from mpistream._queues.reach import is_compiled, reach
from mpistream._runtime import trace


class Call(NamedTuple):
    """An enqueued kernel. On the host, the stream calls `native` with `context`."""

    function: Callable[..., object]
    args: tuple[Any, ...]
    native: Any = ffi.NULL
    context: Any = ffi.NULL
    owner: object = None  # keeps `context` alive
    may_draw: bool = False  # whether it may use Numba's random generators
    time: bytearray | None = None  # a Numba function's ms_kernel_time


_PYTHON_FAULT = 1 << 40  # beyond Numba's status codes
_from_handle = ffi.from_handle
_fault_numbers = itertools.count(_PYTHON_FAULT)
_raised: dict[int, tuple[BaseException, Any]] = {}  # the exception and its kernel, by fault code
_calls_numba: dict[object, bool] = {}  # by a function's code


@ffi.def_extern()  # type: ignore[untyped-decorator]
def ms_call_python(context: Any, fault: Any) -> int:
    run, function = _from_handle(context)
    try:
        run()
    except BaseException as error:
        fault.code = next(_fault_numbers)
        _raised[fault.code] = error, function
        return 1
    return 0


def _may_call_numba(function: Any, args: tuple[Any, ...]) -> bool:
    inner = getattr(function, "func", function)
    if any(map(is_compiled, (inner, *args))):
        return True
    key = getattr(inner, "__code__", type(inner))
    if key not in _calls_numba:
        found = reach(function)
        _calls_numba[key] = found is None or any(map(is_compiled, found))
    return _calls_numba[key]


def bind(function: Callable[..., object], args: tuple[Any, ...]) -> Call:
    if is_compiled(function):
        from mpistream._queues import numba_kernels

        if bound := numba_kernels.bind(function, args):
            return Call(function, args, *bound)
    handle = ffi.new_handle((partial(as_if_called_now(function), *args), function))
    may_draw = "numba" in sys.modules and _may_call_numba(function, args)
    return Call(function, args, lib.ms_call_python, handle, handle, may_draw)


def without_keywords(
    function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[..., object], tuple[Any, ...]]:
    if not is_compiled(function):
        return partial(function, **kwargs), args
    from mpistream._queues import numba_kernels

    return function, numba_kernels.as_positional(function, args, kwargs)


def note_call(call: Call, *, is_replayed: bool = False) -> None:
    """Call this for a kernel that the caller may soon wait for."""
    if call.time is not None:
        from mpistream._queues import numba_kernels

        numba_kernels.note_call(call, is_replayed)


def take_exception(fault: Any) -> BaseException:
    """Returns a kernel's exception, with a note that names it. Call this once for each fault."""
    if fault.code >= _PYTHON_FAULT:
        error, function = _raised.pop(fault.code)
    else:
        from mpistream._queues import numba_kernels, numba_trampolines

        error = numba_trampolines.take_exception(fault)
        function = numba_kernels.functions_by_address[address_of(fault.kernel)]
    replay = f", in replay {fault.replay} of its graph" if fault.replay else ""
    error.add_note(f"raised by the kernel {trace.name_of(function).decode()}{replay}")
    return error
