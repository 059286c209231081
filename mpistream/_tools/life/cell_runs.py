"""Runs of live cells: the form in which patterns pass between files and blocks."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from mpistream._tools.life.game import Block

Shape = tuple[int, int]
Integers = npt.NDArray[np.int64]

CHUNK = 1 << 18  # With this many characters or cells at a time, temporaries stay near the cache.


class Runs(NamedTuple):
    """Runs that do not overlap, in row-major order."""

    rows: Integers
    starts: Integers
    stops: Integers


class BadLine(Exception):
    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"line {number}: {problem}")


def too_large(shape: Shape, room: Shape) -> str:
    return (
        f"the pattern needs {shape[0]}x{shape[1]} cells (rows x columns), "
        f"but the grid is {room[0]}x{room[1]}; raise --size"
    )


def find_runs(cells: Block, first_row: int) -> Runs:
    edges = np.flatnonzero(np.diff(cells != 0, axis=1, prepend=False, append=False))
    rows, columns = np.divmod(edges, cells.shape[1] + 1)
    return Runs(rows[::2] + first_row, columns[::2], columns[1::2])


def paint(block: Block, runs: Runs, top: int, left: int) -> None:
    """Sets the cells that fall in the block, where the runs' origin is at `top` and `left`."""
    height, width = block.shape
    rows = runs.rows + top
    starts, stops = (np.clip(columns + left, 0, width) for columns in (runs.starts, runs.stops))
    ours = (rows >= 0) & (rows < height) & (starts < stops)
    touched, row = np.unique(rows[ours], return_inverse=True)
    edges = np.zeros((len(touched), width + 1), np.uint8)
    edges[row, starts[ours]] = 1
    edges[row, stops[ours]] ^= 1  # If another run starts here, the two edges cancel.
    block[touched] |= np.bitwise_xor.accumulate(edges[:, :width], axis=1)
