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
    """Some cells of an array. The axes that `box` leaves out lie within a cell, and go whole."""

    array: int
    box: Box | Rows = ()
    # If this is given, the array is a line of cells, of which those from `start` on are first
    # taken to have this shape.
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
    """A private line of cells, like those that lie under the first `axes` of another array."""

    like: int
    axes: int
    cells: int
    is_numeric: bool = (
        False  # its numbers have the machine's byte order, whatever that array's have
    )
