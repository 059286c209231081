"""Moves a whole grid between one rank and the blocks, over plain MPI: for input and output."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mpistream._arrays import adapters
from mpistream._arrays.library import Array
from mpistream._base.arguments import integer
from mpistream._base.errors import UsageError
from mpistream._queues import pending
from mpistream.patterns.decomposition import Decomposition
from mpistream.patterns.regions import Box

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.context import Context

_LARGEST_MESSAGE = 1 << 30  # an MPI 3 count is a C int


def _transfer(context: "Context", post: Any, block: Array, peer: int, call: str) -> None:
    data = block.reshape(-1).view(np.uint8)
    for start in range(0, data.size, _LARGEST_MESSAGE):
        context.finish(post(data[start : start + _LARGEST_MESSAGE], peer), call)


def _check_fits(values: Array, dtype: np.dtype[Any], name: str, target: str) -> None:
    """A cast may round, but not wrap or overflow."""
    if not np.can_cast(values.dtype, dtype, "same_kind"):
        raise UsageError(f"{name}'s {values.dtype} does not fit {target}'s {dtype}")
    if np.can_cast(values.dtype, dtype) or values.size == 0:
        return
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        is_lost = np.isinf(cast) > np.isinf(values) if dtype.kind in "fc" else cast != values
    if is_lost.any():
        value = values[np.unravel_index(is_lost.argmax(), values.shape)]
        raise UsageError(f"{name} holds {value}, which does not fit {target}'s {dtype}")


@dataclass(frozen=True)
class Blocks:
    """The parts of a Grid that input and output need."""

    context: "Context"
    decomposition: Decomposition
    block: Box  # this rank's block, in a local array
    check_field: Callable[[Any, str, bool], tuple[object, str]]  # Grid._field
    description: str

    def own(self, u: Any, call: str, writable: bool) -> tuple[Array, tuple[int, ...], str]:
        """Returns this rank's block of `u`, the global shape, and what the ranks must agree on."""
        _, kind = self.check_field(u, "u", writable)
        pending.refuse_in_recording(call)
        pending.wait_for(u, call)
        block, axes = adapters.read(u, self.block), self.decomposition.axes
        shape = (*(axis.cells for axis in axes), *block.shape[len(axes) :])
        return block, shape, f"{call} of {kind} on {self.description}"

    def distribute(self, array: Any, u: Any, root: int) -> None:
        context = self.context
        with context.agreeing("distribute") as state:
            root = integer("root", root, 0, context.size - 1)
            block, shape, statement = self.own(u, "distribute", writable=True)
            state(f"{statement}, root={root}")
            if context.rank == root:
                pending.wait_for(array, "distribute")
                array = adapters.read(array, name="the global array")
                if np.shape(array) != shape:
                    raise UsageError(
                        f"the global array has shape {np.shape(array)}, but must have {shape}"
                    )
                _check_fits(array, block.dtype, "the global array", "u")

        if context.rank != root:
            arrived = np.empty(block.shape, block.dtype)
            _transfer(context, context.mpi.Irecv, arrived, root, "distribute")
            adapters.write(u, self.block, arrived)
            return
        for rank in range(context.size):
            theirs = np.ascontiguousarray(array[self.decomposition.owned(rank)], block.dtype)
            if rank == root:
                adapters.write(u, self.block, theirs)
            else:
                _transfer(context, context.mpi.Isend, theirs, rank, "distribute")

    def collect(self, u: Any, root: int) -> Array | None:
        context = self.context
        with context.agreeing("collect") as state:
            root = integer("root", root, 0, context.size - 1)
            block, shape, statement = self.own(u, "collect", writable=False)
            state(f"{statement}, root={root}")
            if context.rank == root:
                whole = np.empty(shape, block.dtype)

        if context.rank != root:
            _transfer(context, context.mpi.Isend, np.ascontiguousarray(block), root, "collect")
            return None
        for rank in range(context.size):
            place = whole[self.decomposition.owned(rank)]
            arrived = block if rank == root else np.empty(place.shape, place.dtype)
            if rank != root:
                _transfer(context, context.mpi.Irecv, arrived, rank, "collect")
            place[...] = arrived
        return whole
