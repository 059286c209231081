"""Life in each of its modes, from one random start."""

import argparse
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import job
from mpistream._tools.bench.support.racing import Entry, race
from mpistream._tools.bench.support.timing import Run
from mpistream._tools.life.census import random_block
from mpistream._tools.life.game import DTYPES, Block, Life
from mpistream._tools.tables import Row, Rows

_LEGEND = """\
Time of a generation of Life with each --comm mode, of which `mpi` calls mpi4py from Python.
`mpi_c` is the same with its loop in C. The speed-up is mpi_c over ready.
The limit is the kernel alone."""
_SAMPLE_SECONDS = 0.02
_CHECKED_GENERATIONS = 3


def _kernel_alone(queue: ms.Queue, grid: ms.Grid, dtype: str, start: Block) -> Run:
    """Leaves out the exchange. The cells go wrong, but the time does not depend on them."""
    from mpistream._tools.life.kernel import step

    cells, following = grid.zeros(dtype), grid.zeros(dtype)
    cells[grid.block] = start
    with queue.record() as two_generations:
        queue.enqueue_kernel(step, cells, following)
        queue.enqueue_kernel(step, following, cells)

    def run(generations: int) -> None:
        queue.enqueue_graph(two_generations, times=generations // 2)
        if generations % 2:
            queue.enqueue_kernel(step, cells, following)
        queue.synchronize()

    return run


def _in_numpy(grid: ms.Grid, start: Block) -> Block:
    """Collective. Plays the generations that are checked, on the whole grid."""
    cells = np.zeros(grid.shape, np.uint8)
    cells[grid.owned] = start
    grid.comm.mpi.Allreduce(cells.copy(), cells)
    for _ in range(_CHECKED_GENERATIONS):
        columns = cells + np.roll(cells, 1, 0) + np.roll(cells, -1, 0)
        nine = columns + np.roll(columns, 1, 1) + np.roll(columns, -1, 1)
        cells = ((nine == 3) | (cells == 1) & (nine == 4)).view(np.uint8)
    return cells[grid.owned].copy()


def _row(comm: ms.Comm, side: int, dtype: str, rounds: int) -> Row:
    from mpistream._tools.bench.support.compiled_life import CompiledMpiLife
    from mpistream._tools.life.run import new_game

    grid = ms.Grid(comm, (side, side))
    start = random_block(grid, seed=0)
    expected = _in_numpy(grid, start)

    def entry(game: Life) -> Entry:
        def is_right() -> bool:
            game.load(start)
            game.advance(_CHECKED_GENERATIONS)
            return bool(np.array_equal(game.read(), expected))

        return Entry(game.advance, is_right)

    peers = {
        "mpi": lambda: entry(new_game(grid, "mpi", dtype)),
        "mpi_c": lambda: entry(CompiledMpiLife(grid, dtype)),
    }
    ours = {mode: entry(new_game(grid, mode, dtype)) for mode in ("ready", "standard", "fused")}
    with ms.Queue() as queue:
        ours["limit"] = Entry(_kernel_alone(queue, grid, dtype, start), lambda: True)
        timings = race(comm, f"Life at {side} cells a side", ours, peers, rounds, _SAMPLE_SECONDS)
    row = {"side": side} | timings.times(["ready", "standard", "fused", "mpi_c", "mpi", "limit"])
    row |= timings.ratios(
        "ready/mpi_c", "standard/mpi_c", "fused/mpi_c", "ready/mpi", "ready/limit"
    )
    return row | {"speed-up": timings.ratio("mpi_c", "ready")}


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    return (_row(comm, side, options.dtype, options.rounds) for side in options.sizes)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "life", "the Game of Life", _LEGEND, _measure)
    parser.option("--sizes", parsing.sizes, "64,256,1024,4096", "cells a side")
    parser.add_argument("--dtype", choices=DTYPES, default="uint8", help="of a cell")
