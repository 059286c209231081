"""Parts of arrays, named by index, so that a planner need know nothing of layouts or devices."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Rows:
    """Indices along the first axis."""

    indices: npt.NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.indices)


class Region(NamedTuple):
    """Some cells of an array. Axes that `box` leaves out lie within a cell, and are taken whole."""

    array: int
    box: Box | Rows = ()
    # If this is given, the array is one-dimensional. Its cells from `start` on are reshaped to
    # `view` before `box` is applied.
    view: tuple[int, ...] | None = None
    start: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        if isinstance(self.box, Rows):
            return (len(self.box),)
        return tuple(part.stop - part.start for part in self.box)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)


class Scratch(NamedTuple):
    """A private vector of cells, each like a cell of array `like` under its first `axes` axes."""

    like: int
    axes: int
    cells: int
    is_numeric: bool = False  # it has the machine's byte order, whatever that array has
