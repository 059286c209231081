"""The division of a global grid into one block for each rank."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Span(NamedTuple):
    """A run of cells along one axis of a local array, all from one block."""

    local: slice
    owner: int  # the coordinate of that block
    at_owner: slice  # the same cells in the owner's local array
    is_ghost: bool


@dataclass(frozen=True)
class Axis:
    cells: int
    blocks: int
    ghost: int
    periodic: bool

    def owned(self, coord: int) -> slice:
        """The global cells of a block. The first blocks take the remainder."""
        size, extra = divmod(self.cells, self.blocks)
        start = coord * size + min(coord, extra)
        return slice(start, start + size + (coord < extra))

    def owner(self, cell: int) -> int:
        size, extra = divmod(self.cells, self.blocks)
        in_larger_blocks = extra * (size + 1)
        if cell < in_larger_blocks:
            return cell // (size + 1)
        return extra + (cell - in_larger_blocks) // size

    def spans(self, coord: int) -> list[Span]:
        """Where a block's local cells come from, in order. Those beyond an edge are left out."""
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
        """The blocks that may hold cells of this one: those that it reads, and the empty ones."""
        owners = {span.owner for span in self.spans(coord)}
        return sorted(owners.union(range(self.cells, self.blocks)))


@dataclass(frozen=True)
class Decomposition:
    """Ranks lie on the grid of blocks in row-major order."""

    axes: tuple[Axis, ...]

    def coords(self, rank: int) -> tuple[int, ...]:
        coords = []
        for axis in reversed(self.axes):
            rank, coord = divmod(rank, axis.blocks)
            coords.append(coord)
        return tuple(reversed(coords))

    def rank(self, coords: Sequence[int]) -> int:
        rank = 0
        for axis, coord in zip(self.axes, coords, strict=True):
            rank = rank * axis.blocks + coord
        return rank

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


def choose_dims(
    shape: Sequence[int], ghost: Sequence[int], ranks: int, wishes: Sequence[int]
) -> tuple[int, ...] | None:
    """The blocks per axis that give the fewest ghost cells, or None if none fit the wishes.

    A wish of zero leaves an axis free. Ties cut the leading axes, whose faces are contiguous.
    """

    def cost(dims: tuple[int, ...]) -> tuple[object, ...]:
        working = math.prod(min(blocks, cells) for blocks, cells in zip(dims, shape, strict=True))
        volume = math.prod(shape)
        faces = [volume // cells * width for cells, width in zip(shape, ghost, strict=True)]
        surface = sum(face * blocks for face, blocks in zip(faces, dims, strict=True))
        return -working, surface, max(dims), [-blocks for blocks in dims]

    return min(_factorisations(ranks, wishes), key=cost, default=None)
