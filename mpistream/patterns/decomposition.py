"""The division of a global grid into one block for each rank."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

NEAR_EQUAL = Fraction(11, 10)  # a split may have this much more surface if it spares the network


class Span(NamedTuple):
    """A run of cells along one axis of a local array, all from one block."""

    local: slice
    owner: int  # the coordinate of that block
    at_owner: slice  # the same cells in the owner's local array
    is_ghost: bool


def even_cuts(cells: int, blocks: int) -> tuple[int, ...]:
    """The first blocks take the remainder."""
    size, extra = divmod(cells, blocks)
    coords = np.arange(blocks + 1)
    return tuple((coords * size + np.minimum(coords, extra)).tolist())


@dataclass(frozen=True)
class Axis:
    cuts: tuple[int, ...]  # where each block begins, and where the last one ends
    ghost: int
    periodic: bool

    @classmethod
    def even(cls, cells: int, blocks: int, ghost: int, periodic: bool) -> "Axis":
        return cls(even_cuts(cells, blocks), ghost, periodic)

    @property
    def cells(self) -> int:
        return self.cuts[-1]

    @property
    def blocks(self) -> int:
        return len(self.cuts) - 1

    def owned(self, coord: int) -> slice:
        """Returns the global cells of a block."""
        return slice(self.cuts[coord], self.cuts[coord + 1])

    def owner(self, cell: int) -> int:
        return bisect_right(self.cuts, cell) - 1

    def meeting(self, start: int, stop: int) -> range:
        """Returns the blocks that end after `start` and begin before `stop`."""
        return range(max(self.owner(start), 0), min(bisect_left(self.cuts, stop), self.blocks))

    def spans(self, coord: int) -> list[Span]:
        """Returns the sources of a block's local cells, in order, omitting any past an edge."""
        own = self.owned(coord)
        origin = own.start - self.ghost
        spans = []
        position, end = origin, own.stop + self.ghost
        if not self.periodic:
            position, end = max(position, 0), min(end, self.cells)
        while position < end:
            cell = position % self.cells
            owner = self.owner(cell)
            theirs = self.owned(owner)
            length = min(theirs.stop - cell, end - position)
            local, remote = position - origin, cell - theirs.start + self.ghost
            is_ghost = not own.start <= position < own.stop
            spans.append(
                Span(slice(local, local + length), owner, slice(remote, remote + length), is_ghost)
            )
            position += length
        return spans

    def readers(self, coord: int) -> list[int]:
        """Returns the blocks whose local arrays hold some of this one's cells."""
        own = self.owned(coord)
        if own.start == own.stop:
            return []
        start, stop = own.start - self.ghost, own.stop + self.ghost
        shifts = (-self.cells, 0, self.cells) if self.periodic else (0,)
        return sorted({block for by in shifts for block in self.meeting(start + by, stop + by)})


@dataclass(frozen=True)
class Decomposition:
    """Ranks lie on the grid of blocks in row-major order."""

    axes: tuple[Axis, ...]

    def coords(self, rank: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(rank, [axis.blocks for axis in self.axes])))

    def rank(self, coords: Sequence[int]) -> int:
        return int(np.ravel_multi_index(coords, [axis.blocks for axis in self.axes]))

    def owned(self, rank: int) -> tuple[slice, ...]:
        pairs = zip(self.axes, self.coords(rank), strict=True)
        return tuple(axis.owned(coord) for axis, coord in pairs)


def _factorisations(ranks: int, wishes: Sequence[int]) -> Iterator[tuple[int, ...]]:
    if not wishes:
        if ranks == 1:
            yield ()
        return
    small = [factor for factor in range(1, math.isqrt(ranks) + 1) if ranks % factor == 0]
    for factor in {*small, *(ranks // factor for factor in small)}:
        if wishes[0] in (0, factor):
            for rest in _factorisations(ranks // factor, wishes[1:]):
                yield (factor, *rest)


def _leaving_node(distance: int, group: int, node_size: int) -> Fraction:
    """Returns the share of ranks r for which r + distance is in r's group but on another node.

    Groups and nodes are runs of ranks. A rank's indices in the two agree modulo the greatest common
    divisor of their sizes and are otherwise independent, so no loop over ranks is needed.
    """
    in_group = Fraction(group - distance, group)
    if distance >= node_size:
        return in_group
    unit = math.gcd(group, node_size)
    whole, rest = divmod(distance, unit)
    in_node, in_run = node_size // unit - whole, group // unit - whole
    staying = (unit - rest) * in_node * in_run + rest * (in_node - 1) * (in_run - 1)
    return in_group - Fraction(staying, math.lcm(group, node_size))


def cuts_between_nodes(
    dims: Sequence[int], periodic: Sequence[bool], node_size: int
) -> Iterator[Fraction]:
    """Yields, for each axis, the area of the faces between nodes, in cross-sections of the grid."""
    for axis, (blocks, wraps) in enumerate(zip(dims, periodic, strict=True)):
        stride = math.prod(dims[axis + 1 :])
        distances = [stride, (blocks - 1) * stride] if wraps else [stride]
        shares = (_leaving_node(distance, blocks * stride, node_size) for distance in distances)
        yield blocks * sum(shares, Fraction())


def choose_dims(
    shape: Sequence[int],
    ghost: Sequence[int],
    ranks: int,
    wishes: Sequence[int],
    node_size: int = 1,
    periodic: Sequence[bool] | None = None,
) -> tuple[int, ...] | None:
    """Returns the blocks per axis that give the fewest ghost cells, or None if none fit `wishes`.

    A wish is a number of blocks, or zero for any. Where each run of `node_size` ranks is a node,
    a few more ghost cells are accepted if fewer then cross the network. A tie goes to the split
    that cuts the leading axes, whose faces are contiguous.
    """
    faces = [math.prod(shape) // cells * width for cells, width in zip(shape, ghost, strict=True)]

    def working(dims: Sequence[int]) -> int:
        return math.prod(map(min, dims, shape))

    def surface(cuts: Iterable[int | Fraction]) -> int | Fraction:
        return sum(face * count for face, count in zip(faces, cuts, strict=True))

    def cost(dims: tuple[int, ...]) -> tuple[object, ...]:
        return -working(dims), surface(dims), max(dims), [-blocks for blocks in dims]

    choices = sorted(_factorisations(ranks, wishes), key=cost)
    if not choices or not 1 < node_size < ranks:
        return next(iter(choices), None)
    best, wraps = choices[0], periodic or [True] * len(shape)
    nearly_best = (
        dims
        for dims in choices
        if working(dims) == working(best) and surface(dims) <= NEAR_EQUAL * surface(best)
    )
    return min(nearly_best, key=lambda dims: surface(cuts_between_nodes(dims, wraps, node_size)))
