"""Life in its three modes, from one random start."""

from collections.abc import Iterator, Sequence

import mpistream as ms
from mpistream._tools.bench.timing import Run, interleave, require
from mpistream._tools.life.census import random_block, take_census
from mpistream._tools.life.game import MODES, Block
from mpistream._tools.life.kernel import step
from mpistream._tools.life.run import new_game


def _kernel_alone(queue: ms.Queue, grid: ms.Grid, dtype: str, start: Block) -> Run:
    """With no exchange. Its time does not depend on what the cells hold."""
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


def measure(
    comm: ms.Comm, sides: Sequence[int], dtype: str, rounds: int, seconds: float
) -> Iterator[dict[str, float]]:
    for side in sides:
        grid = ms.Grid(comm, (side, side))
        games = {mode: new_game(grid, mode, dtype) for mode in MODES}
        start = random_block(grid, seed=0)
        for game in games.values():
            game.load(start)
        runs: dict[str, Run] = {mode: game.advance for mode, game in games.items()}
        with ms.Queue() as queue:
            runs["limit"] = _kernel_alone(queue, grid, dtype, start)
            timings = interleave(comm.mpi, runs, rounds, seconds)
        censuses = {take_census(grid, game.read()) for game in games.values()}
        require(comm.mpi, len(censuses) == 1, f"Life at {side} cells a side")
        yield (
            {"side": side}
            | {f"{name}_us": timings.microseconds(name) for name in runs}
            | {f"{mode}/mpi": timings.ratio(mode, "mpi") for mode in ("ready", "standard")}
            | {"ready/limit": timings.ratio("ready", "limit")}
            | {"speed-up": timings.ratio("mpi", "ready")}
        )
