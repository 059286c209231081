"""Sets a game up, and times it."""

import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

import mpistream as ms
from mpistream._tools.life.cell_runs import paint
from mpistream._tools.life.game import Block, Life, Progress, dead_block
from mpistream._tools.life.pattern import Pattern
from mpistream._tools.life.plain_mpi import PlainMpiLife
from mpistream._tools.life.rule import CONWAY, Rule
from mpistream._tools.life.streamed import StreamedLife

T = TypeVar("T")


def on_first_rank(comm: ms.Comm, work: Callable[[], T]) -> T:
    """Collective. One rank does the work, and all get its result or its UsageError."""
    outcome: T | ms.UsageError | None = None
    if comm.rank == 0:
        try:
            outcome = work()
        except ms.UsageError as error:
            outcome = error
    shared: T | ms.UsageError = comm.mpi.bcast(outcome)
    if isinstance(shared, ms.UsageError):
        raise shared
    return shared


def pattern_block(grid: ms.Grid, pattern: Pattern) -> Block:
    """Collective. One rank reads the file, and each keeps its own part of every batch."""
    block, batches = dead_block(grid), pattern.runs()
    top, left = (at - part.start for at, part in zip(pattern.corner, grid.owned, strict=True))
    while runs := on_first_rank(grid.comm, partial(next, batches, None)):
        paint(block, runs, top, left)
    block ^= pattern.rule.background(pattern.generation)
    return block


def _check_memory(grid: ms.Grid, dtype: str) -> None:
    """Shared memory is granted lazily, so an absurd size would otherwise end in the OOM killer."""
    ranks = min(grid.comm.size, grid.comm._open_context().topology.run_length)
    needed = ranks * math.prod(grid.local_shape) * (2 * np.dtype(dtype).itemsize + 1)
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise ms.UsageError(
            f"a {grid.shape[0]}x{grid.shape[1]} grid of {dtype} needs {needed / 2**30:,.0f} GiB on "
            f"a node that has {present / 2**30:,.0f} GiB; lower --size, or use more nodes"
        )


def _new_gpu_game(grid: ms.Grid, mode: str, dtype: str, rule: Rule) -> Life:
    from mpistream._tools.life import gpu, gpu_fused

    if mode == "fused":
        return gpu_fused.FusedGpuLife(grid, dtype, rule)
    if mode == "mpi":
        return gpu.PlainMpiGpuLife(grid, dtype, rule)
    return gpu.StreamedGpuLife(grid, dtype, rule, ready=mode == "ready")


def _new_host_game(grid: ms.Grid, mode: str, dtype: str, rule: Rule) -> Life:
    on_first_rank(grid.comm, partial(_check_memory, grid, dtype))  # Rank 0's block is largest.
    if mode == "fused":
        from mpistream._tools.life.fused import FusedLife

        return FusedLife(grid, dtype, rule)
    if mode == "mpi":
        return PlainMpiLife(grid, dtype, rule)
    return StreamedLife(grid, dtype, rule, ready=mode == "ready")


def new_game(
    grid: ms.Grid, mode: str, dtype: str, rule: Rule = CONWAY, device: str = "host"
) -> Life:
    """Collective. Its cells are arbitrary until they are loaded."""
    life = (_new_host_game if device == "host" else _new_gpu_game)(grid, mode, dtype, rule)
    life.advance(2)  # This keeps compilation and page faults out of the timing.
    return life


def time_generations(
    comm: ms.Comm, life: Life, generations: int, progress: Progress | None = None
) -> float:
    """Collective. Returns the seconds that the slowest rank took."""
    comm.mpi.Barrier()
    began = time.perf_counter()
    life.advance(generations, progress)
    return float(comm.mpi.allreduce(time.perf_counter() - began, op=max))
