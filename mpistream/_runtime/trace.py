"""MPISTREAM_TRACE. The core records and writes; this tells it where, and who the ranks are."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from mpistream._base.native import check, ffi, last_error, lib
from mpistream._runtime import settings

if TYPE_CHECKING:
    from mpi4py import MPI


def record() -> bool:
    """Whether a queue that is made now is traced. It may come before the first Comm."""
    return settings.trace() is not None and check(lib.ms_trace_record())


def open_file() -> bool:
    """Whether a Comm that is made now is traced. Raises if the folder cannot be written."""
    from mpistream._runtime.mpi import MPI

    folder, world = settings.trace(), MPI.COMM_WORLD
    return folder is not None and check(
        lib.ms_trace_open(os.fsencode(folder), world.rank, world.size)
    )


def join(comm: "MPI.Comm") -> list[int]:
    """Collective. Returns its ranks' world ranks, and aligns the clocks if that is all of them."""
    from mpistream._runtime import mpi

    group, world = comm.Get_group(), mpi.MPI.COMM_WORLD.Get_group()
    ranks = group.Translate_ranks(range(comm.size), world)
    if sorted(ranks) == list(range(world.size)):
        table = ffi.new("ms_mpi*", mpi.table(comm))
        check(lib.ms_trace_align(table, comm.rank, comm.size, settings.timeout()))
    group.Free()
    world.Free()
    return ranks


def name_of(kernel: Callable[..., object]) -> bytes:
    while isinstance(kernel, partial):
        kernel = kernel.func
    name = getattr(kernel, "__name__", None) or getattr(kernel, "name", None)  # as CuPy's have
    return (name if isinstance(name, str) else type(kernel).__name__).encode(errors="replace")


def end(failure: str = "") -> None:
    if lib.ms_trace_end(failure.encode(errors="replace")) != lib.MS_OK:
        print(f"mpistream: {last_error()}", file=sys.stderr)
