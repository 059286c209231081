"""Sets a game up, and times it."""

import time
from pathlib import Path
from typing import Protocol

import mpistream as ms
from mpistream.life.census import fill_at_random
from mpistream.life.kernel import Cells
from mpistream.life.pattern import Pattern, read_pattern
from mpistream.life.plain_mpi import PlainMpiLife
from mpistream.life.streamed import StreamedLife


class Life(Protocol):
    @property
    def cells(self) -> Cells: ...
    @property
    def transport(self) -> str | None: ...
    def advance(self, generations: int) -> None: ...


def share_pattern(comm: ms.Comm, path: Path, room: tuple[int, int]) -> Pattern:
    """Collective. One rank reads the file, and all get its pattern or its error."""
    outcome: Pattern | ms.UsageError | None = None
    if comm.rank == 0:
        try:
            outcome = read_pattern(path, room)
        except ms.UsageError as error:
            outcome = error
    shared: Pattern | ms.UsageError = comm.mpi.bcast(outcome)
    if isinstance(shared, ms.UsageError):
        raise shared
    return shared


def new_game(grid: ms.Grid, mode: str, dtype: str, start: Pattern | int) -> Life:
    """`mode` is "ready", "standard" or "mpi"; `start` is a pattern or a seed."""
    life: Life = (
        PlainMpiLife(grid, dtype) if mode == "mpi" else StreamedLife(grid, dtype, mode == "ready")
    )
    life.advance(2)  # on the empty grid, so that no compilation or first touch is ever timed
    if isinstance(start, Pattern):
        start.place(grid, life.cells[grid.block])
    else:
        fill_at_random(grid, life.cells[grid.block], start)
    return life


def time_generations(comm: ms.Comm, life: Life, generations: int) -> float:
    """Collective. The seconds that the slowest rank took."""
    comm.mpi.Barrier()
    began = time.perf_counter()
    life.advance(generations)
    return float(comm.mpi.allreduce(time.perf_counter() - began, op=max))
