"""MPISTREAM_TRACE. The runtime records and writes the trace; Python only names the kernels."""

import sys
from collections.abc import Callable
from functools import partial

from mpistream._base.native import last_error, lib, result_of


def record() -> bool:
    """Returns whether a queue that is made now is traced. No Comm need exist yet."""
    return bool(result_of("int*", lib.ms_trace_record))


def name_of(kernel: Callable[..., object]) -> bytes:
    while isinstance(kernel, partial):
        kernel = kernel.func
    name = getattr(kernel, "__name__", None) or getattr(kernel, "name", None)  # CuPy has `name`
    return (name if isinstance(name, str) else type(kernel).__name__).encode(errors="replace")


def end(failure: str = "") -> None:
    if lib.ms_trace_end(failure.encode(errors="replace")) != lib.MS_OK:
        print(f"mpistream: {last_error()}", file=sys.stderr)
