"""Life in its three modes, from one random start."""

import argparse
from typing import Any

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import job
from mpistream._tools.bench.support.timing import Run, interleave, require
from mpistream._tools.life.census import random_block, take_census
from mpistream._tools.life.game import DTYPES, MODES, Block
from mpistream._tools.tables import Rows

_LEGEND = """\
Time of a generation of Life with each --comm mode. The speed-up is mpi over ready.
The limit is the kernel alone."""
_SAMPLE_SECONDS = 0.02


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


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    from mpistream._tools.life.run import new_game

    for side in options.sizes:
        grid = ms.Grid(comm, (side, side))
        games = {mode: new_game(grid, mode, options.dtype) for mode in MODES}
        start = random_block(grid, seed=0)
        for game in games.values():
            game.load(start)
        runs: dict[str, Run] = {mode: game.advance for mode, game in games.items()}
        with ms.Queue() as queue:
            runs["limit"] = _kernel_alone(queue, grid, options.dtype, start)
            timings = interleave(comm.mpi, runs, options.rounds, _SAMPLE_SECONDS)
        censuses = {take_census(grid, game.read()) for game in games.values()}
        require(comm.mpi, len(censuses) == 1, f"Life at {side} cells a side")
        ratios = timings.ratios("ready/mpi", "standard/mpi", "ready/limit")
        speed_up = {"speed-up": timings.ratio("mpi", "ready")}
        yield {"side": side} | timings.times(runs) | ratios | speed_up


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "life", "the Game of Life", _LEGEND, _measure)
    parser.option("--sizes", parsing.sizes, "64,256,4096", "cells a side")
    parser.add_argument("--dtype", choices=DTYPES, default="uint8", help="of a cell")
