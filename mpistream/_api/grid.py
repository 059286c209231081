"""Structured grids with ghost cells."""

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from mpistream._api import checkpoints, grid_io
from mpistream._api.comm import Comm, as_comm
from mpistream._api.request import Request
from mpistream._arrays.buffers import Buffer, as_buffer
from mpistream._base.arguments import abridged, integer, integers
from mpistream._base.errors import UsageError
from mpistream._requests import halos
from mpistream._requests.binding import Binding, Plan
from mpistream.patterns import halo, redistribution
from mpistream.patterns.decomposition import Axis, Decomposition, choose_dims, even_cuts
from mpistream.patterns.regions import Box

T = TypeVar("T")


def _per_axis(name: str, values: tuple[T, ...], given: object, axes: int) -> tuple[T, ...]:
    if np.ndim(given) == 0:  # type: ignore[arg-type]
        return values * axes
    if len(values) != axes:
        raise UsageError(f"{name} has {len(values)} entries, but the grid has {axes} axes")
    return values


def _checked_cuts(cuts: Any, shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    if not np.iterable(cuts) or not all(map(np.iterable, cuts := list(cuts))):
        raise UsageError(f"cuts must have a sequence of boundaries for each axis, not {cuts!r}")
    checked = tuple(integers("cuts", line, 0) for line in cuts)
    for axis, line in enumerate(_per_axis("cuts", checked, (), len(shape))):
        if line[:1] != (0,) or line[-1] != shape[axis] or list(line) != sorted(line):
            raise UsageError(
                f"cuts[{axis}] must go from 0 to {shape[axis]} and never decrease, "
                f"not be {abridged(line)}"
            )
    return checked


class Grid:
    """A global grid of `shape` cells, cut into one block for each rank. Making one is local.

    `ghost` and `periodic` are one value, or one for each axis. `dims` gives the blocks along each
    axis; None, or a zero for some axes, leaves the choice to the grid. It takes the least surface
    between blocks or, within a tenth of that, the least between nodes. `cuts` gives the blocks'
    boundaries on each axis instead, as in `((0, 3, 8), (0, 5))`.
    """

    comm: Comm
    shape: tuple[int, ...]
    ghost: tuple[int, ...]
    periodic: tuple[bool, ...]
    dims: tuple[int, ...]
    cuts: tuple[tuple[int, ...], ...]
    """On each axis, where each block begins, and where the last one ends."""
    coords: tuple[int, ...]
    """This rank's block. Ranks lie on the blocks in row-major order."""
    local_shape: tuple[int, ...]
    """The shape of the block with its ghost cells."""
    owned: Box
    """The block, in the global array."""
    block: Box
    """The block, in a local array."""
    inner: Box
    """The cells of the block whose stencil needs no ghost cell."""
    shell: tuple[Box, ...]
    """The rest of the block, in disjoint parts."""

    def __init__(
        self,
        comm: Comm,
        shape: int | Sequence[int],
        ghost: int | Sequence[int] = 1,
        periodic: bool | Sequence[bool] = True,
        dims: Sequence[int] | None = None,
        cuts: Sequence[Sequence[int]] | None = None,
    ) -> None:
        self.comm = as_comm(comm)
        self.shape = integers("shape", shape, 1)
        axes = len(self.shape)
        if axes == 0:
            raise UsageError("shape must have at least one axis")
        self.ghost = _per_axis("ghost", integers("ghost", ghost, 0), ghost, axes)
        flags = np.atleast_1d(np.array(periodic, object)).tolist()
        if any(flag not in (True, False) for flag in flags):
            raise UsageError(f"periodic must be true or false, not {periodic!r}")
        self.periodic = _per_axis("periodic", tuple(map(bool, flags)), periodic, axes)
        wishes = (0,) * axes if dims is None else integers("dims", dims, 0)
        wishes = _per_axis("dims", wishes, wishes, axes)
        if cuts is None:
            self.cuts = tuple(map(even_cuts, self.shape, self._choose_dims(wishes)))
        else:
            self.cuts = _checked_cuts(cuts, self.shape)
        self.dims = tuple(len(line) - 1 for line in self.cuts)
        if math.prod(self.dims) != comm.size:
            raise UsageError(f"cuts make {self.dims} blocks, but the Comm has {comm.size} ranks")
        if any(wish not in (0, blocks) for wish, blocks in zip(wishes, self.dims, strict=True)):
            raise UsageError(f"cuts make {self.dims} blocks, but dims asks for {wishes}")

        self._decomposition = Decomposition(tuple(map(Axis, self.cuts, self.ghost, self.periodic)))
        self.coords = self._decomposition.coords(comm.rank)
        self.owned = self._decomposition.owned(comm.rank)
        sizes = [(own.stop - own.start, g) for own, g in zip(self.owned, self.ghost, strict=True)]
        self.local_shape = tuple(size + 2 * g for size, g in sizes)
        self.block = tuple(slice(g, g + size) for size, g in sizes)
        self.inner = tuple(
            slice(g + min(g, size), max(size, g + min(g, size))) for size, g in sizes
        )
        self.shell = _peel(self.block, self.inner)

    def staggered(self, axis: int | Sequence[int]) -> "Grid":
        """The grid of the cells' lower faces along an axis, or of their edges along several.

        It has the same cuts. A non-periodic axis has one more point, which its last block owns.
        """
        count, cuts = len(self.shape), list(self.cuts)
        given = integers("axis", axis, -count)
        axes = [integer("axis", one, -count, count - 1) % count for one in given]
        if len(set(axes)) < len(axes):
            raise UsageError(f"axis {axis} names an axis twice")
        for one in axes:
            cuts[one] = (*cuts[one][:-1], self.shape[one] + (not self.periodic[one]))
        return self._with_cuts(cuts)

    def coarsened(self, factor: int | Sequence[int] = 2) -> "Grid":
        """The grid of ceil(n / factor) cells, whose cell i belongs to the owner of i * factor."""
        factors = _per_axis("factor", integers("factor", factor, 1), factor, len(self.shape))
        lines = zip(self.cuts, factors, strict=True)
        return self._with_cuts([[-(-cut // by) for cut in line] for line, by in lines])

    def zeros(self, dtype: Any = float, like: Any = None) -> Any:
        """A zeroed local array: the block and its ghost cells."""
        return self.comm.zeros(self.local_shape, dtype, like)

    def halo_init(self, *fields: Any, corners: bool = True, ready: bool = True) -> Request:
        """One request that fills the ghost cells of all the fields from their owners.

        A field has `local_shape`, perhaps followed by component axes. With `corners=False` only
        faces are filled. Ghost cells beyond a non-periodic edge stay untouched. Messages alternate
        between two private buffers and so need no handshake; `ready=False` keeps the handshake.

        A field of another grid is given as `(grid, field)`, and shares the same messages.
        """
        return self._init("halo exchange", fields, corners, partial(halos.exchange, ready))

    def halo_reduce_init(self, *fields: Any, op: Any = "sum", corners: bool = True) -> Request:
        """The reverse: combines ghost cells into their owners, with any op but "avg"."""
        return self._init("halo reduction", fields, corners, partial(halos.reduction, op))

    def redistribute_init(self, u: Any, other: "Grid", v: Any) -> Request:
        """A request that copies the owned cells of `u` to `v`, a field of the grid `other`.

        That grid has the same shape, and any blocks. The ghost cells of `v` stay untouched.
        """

        def plan(_: object) -> Plan:
            if self._related(other, "other").shape != self.shape:
                raise UsageError(f"other has shape {other.shape}, but this grid has {self.shape}")
            source, kind = self._field(u, "u", writable=False)
            target, theirs = other._field(v, "v", writable=True)
            if kind != theirs:
                raise UsageError(f"u holds {kind}, but v holds {theirs}")
            source, target = source.window(self.block), target.window(other.block)
            ends = self._decomposition, other._decomposition
            stages = source.span.overlaps(target.span)
            table = redistribution.schedule(*ends, self.comm.rank, stages)
            what = f"a redistribution of {kind} from {self!r} to {other!r}"
            return Binding(table, [source, target]), what

        return self.comm._collective_init("redistribution", plan)

    def save(self, path: str | os.PathLike[str], u: Any) -> None:
        """Write the global array of `u` as one .npy file, in parallel. Collective; blocks.

        An earlier file is replaced only once the new one is whole.
        """
        checkpoints.save(self._blocks(), path, u)

    def load(self, path: str | os.PathLike[str], u: Any) -> None:
        """Read the blocks of `u` from a .npy file of the global array. Collective; blocks."""
        checkpoints.load(self._blocks(), path, u)

    def distribute(self, array: Any, u: Any, root: int = 0) -> None:
        """Copy the root's global `array` into every rank's block of `u`. Collective; blocks."""
        self._blocks().distribute(array, u, root)

    def collect(self, u: Any, root: int = 0) -> np.ndarray[Any, Any] | None:
        """The global array on the root, and None elsewhere. Collective; blocks."""
        return self._blocks().collect(u, root)

    def __repr__(self) -> str:
        is_even = self.cuts == tuple(map(even_cuts, self.shape, self.dims))
        blocks = f"dims={self.dims}" if is_even else f"cuts={abridged(self.cuts)}"
        return f"Grid(shape={self.shape}, ghost={self.ghost}, periodic={self.periodic}, {blocks})"

    def _choose_dims(self, wishes: tuple[int, ...]) -> tuple[int, ...]:
        size, node_size = self.comm.size, self.comm._open_context().topology.run_length
        chosen = choose_dims(self.shape, self.ghost, size, wishes, node_size, self.periodic)
        if chosen is None:
            raise UsageError(f"dims {wishes} cannot multiply to the {size} ranks of the Comm")
        return chosen

    def _with_cuts(self, cuts: Sequence[Sequence[int]]) -> "Grid":
        return Grid(self.comm, [line[-1] for line in cuts], self.ghost, self.periodic, cuts=cuts)

    def _related(self, other: object, name: str) -> "Grid":
        if not isinstance(other, Grid) or other.comm is not self.comm:
            raise UsageError(f"{name} must be a Grid of the same Comm, not {other!r}")
        return other

    def _with_grid(self, field: Any, name: str) -> tuple["Grid", Any]:
        if isinstance(field, tuple) and len(field) == 2:
            return self._related(field[0], f"the first item of {name}"), field[1]
        return self, field

    def _blocks(self) -> grid_io.Blocks:
        context = self.comm._open_context()
        return grid_io.Blocks(context, self._decomposition, self.block, self._field, repr(self))

    def _field(self, array: Any, name: str, writable: bool) -> tuple[Buffer, str]:
        """Returns the array's buffer, and its type for the ranks to compare."""
        buffer = as_buffer(array, name, writable=writable)
        axes = len(self.shape)
        if buffer.shape[:axes] != self.local_shape:
            raise UsageError(
                f"{name} has shape {buffer.shape}, but this rank's block with its ghost cells "
                f"has grid.local_shape {self.local_shape}"
            )
        components = buffer.shape[axes:]
        return buffer, f"{buffer.element}{list(components) or ''}"

    def _init(
        self, name: str, fields: Sequence[Any], corners: bool, planner: halos.Planner
    ) -> Request:
        def plan(_: object) -> Plan:
            if not fields:
                raise UsageError(f"a {name} needs at least one field")
            grids, buffers, described = [], [], []
            for index, field in enumerate(fields):
                grid, array = self._with_grid(field, f"field {index}")
                buffer, kind = grid._field(array, f"field {index}", writable=True)
                grids.append(grid)
                buffers.append(buffer)
                described.append(kind if repr(grid) == repr(self) else f"{kind} on {grid!r}")
            by_grid = {
                grid: halo.traffic(grid._decomposition, self.comm.rank, bool(corners))
                for grid in set(grids)
            }
            kinds, traffic = ", ".join(described), [by_grid[grid] for grid in grids]
            binding, options = planner(traffic, self.comm.rank, buffers)
            return binding, f"a {name} of {kinds} on {self!r}, corners={bool(corners)}, {options}"

        return self.comm._collective_init(name, plan)


def _peel(block: Box, inner: Box) -> tuple[Box, ...]:
    """Cuts the block without its inner part into disjoint slabs, at most two for each axis."""
    slabs = []
    for axis, (whole, kept) in enumerate(zip(block, inner, strict=True)):
        for part in (slice(whole.start, kept.start), slice(kept.stop, whole.stop)):
            slabs.append((*inner[:axis], part, *block[axis + 1 :]))
    return tuple(slab for slab in slabs if all(part.start < part.stop for part in slab))
