"""The interface of all implementations of Life. Cells enter and leave as blocks on the host."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

import mpistream as ms

MODES = ("ready", "standard", "fused", "mpi")
DTYPES = ("uint8", "float64")
DEVICES = ("host", "cuda", "hip")
DEFAULT_SIZE = (1024, 1024)

Block = np.ndarray[Any, Any]  # A rank's own cells as zeros and ones, without ghost cells.
Progress = Callable[[int], object]  # It is told how many more generations have run.


class Life(Protocol):
    @property
    def transport(self) -> str | None: ...

    def load(self, block: Block) -> None:
        """Replaces all of this rank's cells."""

    def read(self) -> Block:
        """Returns this rank's cells, which are valid until the next `advance`."""

    def advance(self, generations: int, progress: Progress | None = None) -> None:
        """Collective, though the ranks may differ in `progress`. Returns when they have run."""


def dead_block(grid: ms.Grid) -> Block:
    return np.zeros([part.stop - part.start for part in grid.owned], np.uint8)


def stages(generations: int, most: int = 500) -> list[int]:
    """Cuts a run into nearly equal parts, none of them empty."""
    ends = (generations * part // most for part in range(most + 1))
    return [stop - start for start, stop in pairwise(ends) if stop > start]
