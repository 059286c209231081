"""Moves a whole grid between one rank and the blocks, over plain MPI: for input and output."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from mpistream._arguments import integer
from mpistream._errors import UsageError

if TYPE_CHECKING:
    from mpistream._grid import Grid

Array = np.ndarray[Any, Any]

_LARGEST_MESSAGE = 1 << 30  # MPI 3 counts in ints


def _transfer(call: Callable[[Array, int], None], block: Array, peer: int) -> None:
    data = block.reshape(-1).view(np.uint8)
    for start in range(0, data.size, _LARGEST_MESSAGE):
        call(data[start : start + _LARGEST_MESSAGE], peer)


def _own_block(grid: "Grid", u: Any, root: int, *, writable: bool) -> tuple[Array, str]:
    """A view of this rank's block of `u`, and the arguments for the ranks to compare."""
    root = integer("root", root, 0, grid.comm.size - 1)
    _, kind = grid._field(u, "u", writable=writable)
    view = np.from_dlpack(u) if hasattr(u, "__dlpack__") and not hasattr(u, "__array__") else u
    return np.asarray(view)[grid.block], f"{kind} on {grid!r}, root={root}"


def distribute(grid: "Grid", array: Any, u: Any, root: int) -> None:
    context = grid.comm._open_context()
    with context.agreeing("distribute") as state:
        block, arguments = _own_block(grid, u, root, writable=True)
        state(f"distribute of {arguments}")
        if grid.comm.rank == root:
            array = np.asarray(array)
            shape = grid.shape + block.shape[len(grid.shape) :]
            if array.shape != shape:
                raise UsageError(f"the global array has shape {array.shape}, but must have {shape}")
            if not np.can_cast(array.dtype, block.dtype, "same_kind"):
                raise UsageError(f"the global array's {array.dtype} does not fit u's {block.dtype}")

    if grid.comm.rank != root:
        arrived = np.empty(block.shape, block.dtype)
        _transfer(context.mpi.Recv, arrived, root)
        block[...] = arrived
        return
    for rank in range(grid.comm.size):
        theirs = np.ascontiguousarray(array[grid._decomposition.owned(rank)], block.dtype)
        if rank == root:
            block[...] = theirs
        else:
            _transfer(context.mpi.Send, theirs, rank)


def collect(grid: "Grid", u: Any, root: int) -> Array | None:
    context = grid.comm._open_context()
    with context.agreeing("collect") as state:
        block, arguments = _own_block(grid, u, root, writable=False)
        state(f"collect of {arguments}")
        if grid.comm.rank == root:
            whole = np.empty(grid.shape + block.shape[len(grid.shape) :], block.dtype)

    if grid.comm.rank != root:
        _transfer(context.mpi.Send, np.ascontiguousarray(block), root)
        return None
    whole[grid.owned] = block
    for rank in range(grid.comm.size):
        if rank != root:
            place = whole[grid._decomposition.owned(rank)]
            arrived = np.empty(place.shape, place.dtype)
            _transfer(context.mpi.Recv, arrived, rank)
            place[...] = arrived
    return whole
