"""Moves a whole grid between one rank and the blocks, over plain MPI: for input and output."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mpistream._arrays import host_copies
from mpistream._base.arguments import integer
from mpistream._base.errors import UsageError
from mpistream._queues import pending

if TYPE_CHECKING:
    from mpistream._api.grid import Grid
    from mpistream._runtime.context import Context

Array = np.ndarray[Any, Any]

_LARGEST_MESSAGE = 1 << 30  # MPI 3 counts in ints


def _transfer(context: "Context", post: Any, block: Array, peer: int, call: str) -> None:
    data = block.reshape(-1).view(np.uint8)
    for start in range(0, data.size, _LARGEST_MESSAGE):
        context.finish(post(data[start : start + _LARGEST_MESSAGE], peer), call)


def _own_block(grid: "Grid", u: Any, root: int, call: str, *, writable: bool) -> tuple[Array, str]:
    """This rank's block of `u`, and the arguments for the ranks to compare."""
    root = integer("root", root, 0, grid.comm.size - 1)
    _, kind = grid._field(u, "u", writable=writable)
    pending.refuse_in_recording(call)
    pending.wait_for(u, call)
    return host_copies.read(u, grid.block), f"{kind} on {grid!r}, root={root}"


def distribute(grid: "Grid", array: Any, u: Any, root: int) -> None:
    context = grid.comm._open_context()
    with context.agreeing("distribute") as state:
        block, arguments = _own_block(grid, u, root, "distribute", writable=True)
        state(f"distribute of {arguments}")
        if grid.comm.rank == root:
            pending.wait_for(array, "distribute")
            array = host_copies.read(array, name="the global array")
            shape = grid.shape + block.shape[len(grid.shape) :]
            if np.shape(array) != shape:
                raise UsageError(
                    f"the global array has shape {np.shape(array)}, but must have {shape}"
                )
            host_copies.check_fits(array, block.dtype, "the global array", "u")

    if grid.comm.rank != root:
        arrived = np.empty(block.shape, block.dtype)
        _transfer(context, context.mpi.Irecv, arrived, root, "distribute")
        host_copies.write(u, grid.block, arrived)
        return
    for rank in range(grid.comm.size):
        theirs = np.ascontiguousarray(array[grid._decomposition.owned(rank)], block.dtype)
        if rank == root:
            host_copies.write(u, grid.block, theirs)
        else:
            _transfer(context, context.mpi.Isend, theirs, rank, "distribute")


def collect(grid: "Grid", u: Any, root: int) -> Array | None:
    context = grid.comm._open_context()
    with context.agreeing("collect") as state:
        block, arguments = _own_block(grid, u, root, "collect", writable=False)
        state(f"collect of {arguments}")
        if grid.comm.rank == root:
            whole = np.empty(grid.shape + block.shape[len(grid.shape) :], block.dtype)

    if grid.comm.rank != root:
        _transfer(context, context.mpi.Isend, np.ascontiguousarray(block), root, "collect")
        return None
    whole[grid.owned] = block
    for rank in range(grid.comm.size):
        if rank != root:
            place = whole[grid._decomposition.owned(rank)]
            arrived = np.empty(place.shape, place.dtype)
            _transfer(context, context.mpi.Irecv, arrived, rank, "collect")
            place[...] = arrived
    return whole
