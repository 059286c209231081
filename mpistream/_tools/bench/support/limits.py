"""A lower bound on an exchange's time: a rank's own copying and adding, with no messages."""

import numpy as np

import mpistream as ms
from mpistream._base.native import ffi, lib
from mpistream._tools.bench.support.timing import Run, interleave_evenly, require


def beside_bare_work(
    comm: ms.Comm,
    ours: tuple[str, Run],
    rounds: int,
    seconds: float,
    *,
    copied: int,
    summed: int = 0,
) -> dict[str, float]:
    """Collective. Returns the columns that compare `ours`, a name and its run, with the bound.

    The bound copies `copied` float32 values, and computes `summed` sums with a term for each rank.
    """
    terms, (name, run) = comm.size, ours
    source = np.ones(summed * terms + copied, np.float32)
    target = np.zeros(summed + copied, np.float32)
    arrays = [ffi.from_buffer("float[]", array) for array in (target, source)]

    def bare(times: int) -> None:
        lib.ms_bench_bare_work(*arrays, summed, terms, copied, times)

    timings = interleave_evenly(comm.mpi, {name: run, "limit": bare}, rounds, seconds / 2)
    is_right = bool((target[:summed] == terms).all() and (target[summed:] == 1).all())
    require(comm.mpi, is_right, "the limit")
    return timings.times(["limit"]) | timings.ratios(f"{name}/limit")
