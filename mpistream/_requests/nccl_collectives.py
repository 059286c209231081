"""`algorithm="nccl"`: what NCCL can do, and the binding of one of its calls."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mpistream._arrays import gpu
from mpistream._arrays.reductions import Reduction
from mpistream._requests.binding import VectorBinding
from mpistream._requests.operands import Operands
from mpistream._runtime import mpi_start, nccl
from mpistream.patterns import collectives
from mpistream.patterns.collectives import Call
from mpistream.patterns.steps import STEP, StepTable

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.context import Context

_PARTS = {"complex64": "float32", "complex128": "float64"}


def obstacle(call: Call, reduction: Reduction | None, size: int, on_gpu: bool) -> str | None:
    """Returns why NCCL cannot do the call, or None."""
    mpi = mpi_start.module()
    if call.length == 0:
        return "it has no elements, and NCCL has no barrier"
    if not on_gpu:
        return "its buffers are not on a GPU"
    if mpi.Query_thread() != mpi.THREAD_MULTIPLE:
        return "it needs MPI_THREAD_MULTIPLE, and MPI was started with less"
    has_blocks = call.collective in ("allgather", "reduce_scatter")
    if has_blocks and (call.length % size or len(set(call.counts or ())) > 1):
        return "NCCL needs equal blocks"
    if reduction is None:
        return None
    element = reduction.element
    is_linear = reduction.op in ("sum", "avg")
    if reduction.op not in nccl.OPS or not (
        element in nccl.DTYPES or (element in _PARTS and is_linear)
    ):
        return f"NCCL has no {reduction.op!r} of {element}"
    return None


def has_our_result(reduction: Reduction | None, size: int) -> bool:
    """NCCL rounds and may overflow at each step, loses NaNs, and scales an average's terms."""
    if reduction is None:
        return True
    if reduction.divisor or reduction.op == "avg":
        return False
    return "int" in reduction.element or (size <= 2 and reduction.op in ("sum", "prod"))


def _copies(operands: Operands) -> VectorBinding | None:
    has_any = operands.before or operands.finishing or operands.after
    return VectorBinding(StepTable(np.empty(0, STEP)), operands) if has_any else None


class NcclBinding(VectorBinding):
    """Its own steps are a barrier. That times out and learns of lost peers, as NCCL does not."""

    def __init__(
        self, context: "Context", call: Call, operands: Operands, reduction: Reduction | None
    ) -> None:
        operands.align()
        self.place: gpu.Place = operands.place
        nccl.library(
            self.place.vendor
        )  # If it is missing, all ranks learn that from the agreement.
        barrier = collectives.schedule(Call("barrier"), "recursive", context.topology, context.rank)
        bare = Operands(operands.input, operands.output)
        super().__init__(barrier, bare, algorithm="nccl", is_synchronizing=True)
        self.before = _copies(replace(bare, before=operands.before))
        self.after = _copies(replace(operands, before=[]))
        for copies in filter(None, [self.before, self.after]):
            self.buffers += copies.buffers

        source, target = operands.input.address, operands.output.address
        self.arguments: tuple[int, ...]
        if call.collective == "bcast":
            self.function = "ncclBroadcast"
            self.arguments = target, target, call.nbytes, nccl.DTYPES["uint8"], call.root
        elif reduction is None:
            self.function = "ncclAllGather"
            self.arguments = source, target, call.nbytes // context.size, nccl.DTYPES["uint8"]
        else:
            is_whole, element = call.collective == "allreduce", reduction.element
            count = call.length // (1 if is_whole else context.size) * (1 + (element in _PARTS))
            dtype = nccl.DTYPES[_PARTS.get(element, element)]
            op = nccl.OPS["avg" if reduction.divisor else reduction.op]
            self.function = "ncclAllReduce" if is_whole else "ncclReduceScatter"
            self.arguments = source, target, count, dtype, op
