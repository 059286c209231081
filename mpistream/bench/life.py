"""Life in its three modes, from one random start."""

from collections.abc import Iterator, Sequence

import mpistream as ms
from mpistream.bench.timing import interleave, require
from mpistream.life.census import random_block, take_census
from mpistream.life.game import MODES
from mpistream.life.run import new_game


def measure(
    comm: ms.Comm, sides: Sequence[int], dtype: str, rounds: int, seconds: float
) -> Iterator[dict[str, float]]:
    for side in sides:
        grid = ms.Grid(comm, (side, side))
        games = {mode: new_game(grid, mode, dtype) for mode in MODES}
        start = random_block(grid, seed=0)
        for game in games.values():
            game.load(start)
        runs = {mode: game.advance for mode, game in games.items()}
        timings = interleave(comm.mpi, runs, rounds, seconds)
        censuses = {take_census(grid, game.read()) for game in games.values()}
        require(comm.mpi, len(censuses) == 1, f"Life at {side} cells a side")
        yield (
            {"side": side}
            | {f"{mode}_us": timings.microseconds(mode) for mode in MODES}
            | {f"{mode}/mpi": timings.ratio(mode, "mpi") for mode in ("ready", "standard")}
            | {"speed-up": timings.ratio("mpi", "ready")}
        )
