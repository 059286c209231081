"""Calls MPI and Numba kernels from a loop in C, so that a baseline pays nothing for Python."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mpistream import Error
from mpistream._base.native import address_of, ffi, lib
from mpistream._queues import kernels
from mpistream._tools.bench.support.timing import Run

_STATUS_OR_FAULT = np.zeros(8, np.uint64)  # larger than any library's MPI_Status


class Call(NamedTuple):
    function: Any
    arguments: tuple[Any, ...]  # integers, pointers, arrays, and mpi4py's objects
    returns_error: bool = False
    owner: object = None


def _word(argument: Any) -> int:
    from mpistream._runtime.mpi import MPI, word

    if isinstance(argument, np.ndarray):
        return int(argument.ctypes.data)
    if isinstance(argument, MPI.Request):
        return MPI._addressof(argument)
    return word(argument) if hasattr(argument, "handle") else address_of(argument)


def mpi(name: str, *arguments: Any) -> Call:
    from mpistream._runtime.mpi import function

    return Call(function(f"MPI_{name}"), arguments, returns_error=True)


def start(request: Any) -> Call:
    return mpi("Start", request)


def wait(request: Any) -> Call:
    return mpi("Wait", request, _STATUS_OR_FAULT)


def bare(name: str, *arguments: Any) -> Call:
    """Calls a function of native/bench/baselines.h."""
    return Call(ffi.addressof(lib, f"ms_bench_{name}"), arguments)


def copy(target: Any, source: Any, method: str = "copy") -> Call:
    return bare(method, target, source, source.nbytes)


def kernel(function: Callable[..., object], *args: Any) -> Call:
    """Calls the same machine code as a queue does."""
    bound = kernels.bind(function, args)
    return Call(bound.native, (bound.context, _STATUS_OR_FAULT), True, bound)


def loop(*calls: Call) -> Run:
    fields = [
        (ffi.cast("void*", call.function), list(map(_word, call.arguments)), call.returns_error)
        for call in calls
    ]
    table = ffi.new("ms_bench_call[]", fields)

    def run(times: int) -> None:
        if code := lib.ms_bench_loop(table, len(calls), times):
            raise Error(f"a baseline's call failed with code {code}")

    return run
