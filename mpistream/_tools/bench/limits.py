"""The least work that an exchange leaves to a rank, done on its own memory with no messages."""

import numpy as np
from mpi4py import MPI

from mpistream._base.native import ffi, lib
from mpistream._tools.bench.timing import Run, interleave_evenly, require


def beside_bare_work(
    comm: MPI.Comm,
    ours: tuple[str, Run],
    rounds: int,
    seconds: float,
    *,
    copied: int,
    summed: int = 0,
) -> dict[str, float]:
    """Collective. The limit makes `summed` sums, with a term for each rank, and copies float32s."""
    terms, (name, run) = comm.size, ours
    source = np.ones(summed * terms + copied, np.float32)
    target = np.zeros(summed + copied, np.float32)
    arrays = [ffi.from_buffer("float[]", array) for array in (target, source)]

    def bare(times: int) -> None:
        lib.ms_bench_bare_work(*arrays, summed, terms, copied, times)

    timings = interleave_evenly(comm, {name: run, "limit": bare}, rounds, seconds / 2)
    is_right = bool((target[:summed] == terms).all() and (target[summed:] == 1).all())
    require(comm, is_right, "the limit")
    return {
        "limit_us": timings.microseconds("limit"),
        f"{name}/limit": timings.ratio(name, "limit"),
    }
