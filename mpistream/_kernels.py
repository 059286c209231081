"""Turns a function and its arguments into something that the host stream can call."""

import itertools
import sys
from collections.abc import Callable
from typing import Any

from mpistream._core import ffi, lib

# The native function, its context, and the object that keeps both alive.
Kernel = tuple[Any, Any, object]

_PYTHON_FAULT = 1 << 40  # beyond Numba's status codes
_fault_numbers = itertools.count(_PYTHON_FAULT)
_raised: dict[int, BaseException] = {}


@ffi.def_extern()  # type: ignore[untyped-decorator]
def ms_call_python(context: Any, fault: Any) -> int:
    function, args = ffi.from_handle(context)
    try:
        function(*args)
    except BaseException as error:
        fault.code = next(_fault_numbers)
        _raised[fault.code] = error
        return 1
    return 0


def bind(function: Callable[..., object], args: tuple[Any, ...]) -> Kernel:
    if "numba" in sys.modules:  # otherwise it cannot be one of Numba's
        from mpistream import _numba_kernels

        if kernel := _numba_kernels.bind(function, args):
            return kernel
    handle = ffi.new_handle((function, args))
    return lib.ms_call_python, handle, handle


def take_exception(fault: Any) -> BaseException:
    """The exception that a kernel raised. Call once for each fault."""
    if fault.code >= _PYTHON_FAULT:
        return _raised.pop(fault.code)
    from mpistream import _numba_kernels

    return _numba_kernels.take_exception(fault)
