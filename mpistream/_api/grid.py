"""Structured grids with ghost cells."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from mpistream._api import grid_io
from mpistream._api.comm import Comm, as_comm
from mpistream._api.request import Request
from mpistream._arrays.buffers import Buffer, as_buffer
from mpistream._base.arguments import integers
from mpistream._base.errors import UsageError
from mpistream._requests import halos
from mpistream._requests.binding import Plan
from mpistream.patterns import halo
from mpistream.patterns.decomposition import Axis, Decomposition, choose_dims
from mpistream.patterns.regions import Box

T = TypeVar("T")


def _per_axis(name: str, values: tuple[T, ...], given: object, axes: int) -> tuple[T, ...]:
    if np.ndim(given) == 0:  # type: ignore[arg-type]
        return values * axes
    if len(values) != axes:
        raise UsageError(f"{name} has {len(values)} entries, but the grid has {axes} axes")
    return values


class Grid:
    """A global grid of `shape` cells, cut into one block for each rank. Making one is local.

    `ghost` and `periodic` are one value, or one for each axis. `dims` gives the blocks along each
    axis; None, or a zero for some axes, leaves the choice to the grid. It takes the least surface
    between blocks or, within a tenth of that, the least between nodes.
    """

    comm: Comm
    shape: tuple[int, ...]
    ghost: tuple[int, ...]
    periodic: tuple[bool, ...]
    dims: tuple[int, ...]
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
        node_size = comm._open_context().topology.run_length
        chosen = choose_dims(self.shape, self.ghost, comm.size, wishes, node_size, self.periodic)
        if chosen is None:
            raise UsageError(f"dims {wishes} cannot multiply to the {comm.size} ranks of the Comm")
        self.dims = chosen

        self._decomposition = Decomposition(
            tuple(map(Axis, self.shape, self.dims, self.ghost, self.periodic))
        )
        self.coords = self._decomposition.coords(comm.rank)
        self.owned = self._decomposition.owned(comm.rank)
        sizes = [(own.stop - own.start, g) for own, g in zip(self.owned, self.ghost, strict=True)]
        self.local_shape = tuple(size + 2 * g for size, g in sizes)
        self.block = tuple(slice(g, g + size) for size, g in sizes)
        self.inner = tuple(
            slice(g + min(g, size), max(size, g + min(g, size))) for size, g in sizes
        )
        self.shell = _peel(self.block, self.inner)

    def zeros(self, dtype: Any = float, like: Any = None) -> Any:
        """A zeroed local array: the block and its ghost cells."""
        return self.comm.zeros(self.local_shape, dtype, like)

    def halo_init(self, *fields: Any, corners: bool = True, ready: bool = True) -> Request:
        """One request that fills the ghost cells of all the fields from their owners.

        A field has `local_shape`, perhaps followed by component axes. With `corners=False` only
        faces are filled. Ghost cells beyond a non-periodic edge stay untouched. Messages alternate
        between two private buffers and so need no handshake; `ready=False` keeps the handshake.
        """
        return self._init("halo exchange", fields, corners, partial(halos.exchange, ready))

    def halo_reduce_init(self, *fields: Any, op: Any = "sum", corners: bool = True) -> Request:
        """The reverse: combines ghost cells into their owners, with any op but "avg"."""
        return self._init("halo reduction", fields, corners, partial(halos.reduction, op))

    def distribute(self, array: Any, u: Any, root: int = 0) -> None:
        """Copy the root's global `array` into every rank's block of `u`. Collective; blocks."""
        self._blocks().distribute(array, u, root)

    def collect(self, u: Any, root: int = 0) -> np.ndarray[Any, Any] | None:
        """The global array on the root, and None elsewhere. Collective; blocks."""
        return self._blocks().collect(u, root)

    def __repr__(self) -> str:
        return (
            f"Grid(shape={self.shape}, ghost={self.ghost}, periodic={self.periodic}, "
            f"dims={self.dims})"
        )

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
            described = [
                self._field(field, f"field {index}", writable=True)
                for index, field in enumerate(fields)
            ]
            kinds = ", ".join(kind for _, kind in described)
            buffers = [buffer for buffer, _ in described]
            traffic = halo.traffic(self._decomposition, self.comm.rank, bool(corners))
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
