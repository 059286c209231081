"""`algorithm="mpi"`: the MPI library's own nonblocking collective, as one step of a schedule."""

import ctypes
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from mpistream._arrays.reductions import Reduction
from mpistream._base.errors import TransportError
from mpistream._base.native import address_of, ffi, lib, result_of
from mpistream._requests.binding import VectorBinding
from mpistream._requests.operands import Operands
from mpistream._runtime import mpi
from mpistream._runtime.context import Context
from mpistream._runtime.mpi import MPI
from mpistream._runtime.private_comms import Slot
from mpistream.patterns.collectives import Call
from mpistream.patterns.steps import Buffer, Flag, Kind, StepTable, copy_step

_LARGEST_COUNT = 2**31 - 1
_REDUCTIONS = ("allreduce", "reduce_scatter")


def obstacle(call: Call) -> str | None:
    """Returns why the library cannot do the call, or None."""
    if MPI.Query_thread() != MPI.THREAD_MULTIPLE:
        return "it needs MPI_THREAD_MULTIPLE, and MPI was started with less"
    reduces = call.collective in _REDUCTIONS
    if call.length * (1 if reduces else call.itemsize) > _LARGEST_COUNT:
        return f"MPI counts at most {_LARGEST_COUNT} {'elements' if reduces else 'bytes'}"
    return None


def _has_our_result(reduction: Reduction, ranks: int) -> bool:
    """Whether MPI's own op gives our result. MPI libraries lose NaNs, saturate short integers,
    and compare unsigned ones as if they had a sign."""
    if reduction.divisor or reduction.op not in ("sum", "prod"):
        return False
    if reduction.element in ("int32", "uint32", "int64", "uint64"):
        return True
    if reduction.element == "float16" and reduction.op == "sum":
        return True  # in float32, where it cannot overflow
    reals = ("float16", "bfloat16", "float32", "float64")
    plain = (*reals, "complex64", "complex128") if reduction.op == "sum" else reals
    return ranks <= 2 and reduction.element in plain


@cache
def _user_op(function: int) -> int:
    create = ctypes.CFUNCTYPE(ctypes.c_int)(address_of(mpi.function("MPI_Op_create")))
    handle = ctypes.c_size_t()
    if create(ctypes.c_void_p(function), 1, ctypes.byref(handle)) != MPI.SUCCESS:
        raise TransportError("MPI_Op_create failed")
    return handle.value


def _schedule(call: Call, inputs: int, outputs: int, is_wide: bool) -> StepTable:
    """MPI writes only our scratch, as it cannot be made to stop after an abort."""
    source = Buffer.OUTPUT if call.collective == "bcast" else Buffer.INPUT
    stage = Buffer.WIDE if is_wide else Buffer.SCRATCH
    steps = np.concatenate(
        [
            copy_step(0, inputs * is_wide, stage, source),
            copy_step(1, 0, stage, stage if is_wide else source),
            copy_step(2, outputs, Buffer.OUTPUT, stage),
        ]
    )
    steps["kind"][1], steps["flags"][2] = Kind.LIBRARY, Flag.FINAL
    return StepTable(steps, wide=inputs) if is_wide else StepTable(steps, outputs)


class LibraryCall(Slot):
    """`native` is the core's ms_library_call, which waits for a communicator of its own."""

    def __init__(self, call: Call, rank: int, size: int) -> None:
        super().__init__()
        own = call.block(size, rank)
        share, reduces = own.stop - own.start, call.collective in _REDUCTIONS
        is_root = call.root == rank
        source_length, target_length = {
            "barrier": (0, 0),
            "bcast": (call.length, 0) if is_root else (0, call.length),
            "allgather": (share, call.length),
            "reduce_scatter": (call.length, share),
            "allreduce": (call.length, call.length),
        }[call.collective]

        unit = 1 if reduces else call.itemsize
        has_blocks = call.collective in ("allgather", "reduce_scatter")
        name: str = call.collective
        self._counts = ffi.NULL
        if has_blocks and (call.counts or call.length % size):
            blocks = [call.block(size, other) for other in range(size)]
            counts = [one.stop - one.start for one in blocks] + [one.start for one in blocks]
            self._counts = ffi.new("int[]", [unit * count for count in counts])
            name += "" if reduces else "v"
        elif call.collective == "reduce_scatter":
            name += "_block"
        fields = {
            "kind": getattr(lib, f"MS_LIBRARY_{call.collective.upper()}"),
            "function": mpi.function(f"MPI_I{name}"),
            "comm": self.comm,
            "datatype": mpi.word(MPI.BYTE),
            "counts": self._counts,
            "count": unit * (share if has_blocks else call.length),
            "root": call.root,
            "source_length": source_length,
            "target_length": target_length,
        }
        self.native = ffi.new("ms_library_call*", fields)


def bind(
    context: Context, call: Call, operands: Operands, reduction: Reduction | None, **options: Any
) -> VectorBinding:
    """The options are those of a VectorBinding."""
    library = LibraryCall(call, context.rank, context.size)
    native, is_wide = library.native, False
    if reduction is not None:
        is_mpis = _has_our_result(reduction, context.size)
        reduction = replace(reduction, headroom=0) if is_mpis else reduction.with_wide_total()
        is_wide = reduction.widening > 1 or reduction.headroom > 0
    schedule = _schedule(call, native.source_length, native.target_length, is_wide)
    bound = VectorBinding(schedule, operands, reduction=reduction, **options)
    bound.comm_slot, bound.native.library = library, native
    if reduction is None:
        return bound

    native.in_place = ffi.cast("void*", int(MPI.IN_PLACE) if is_wide else 0)
    if is_mpis:
        carrier = np.dtype("float32" if reduction.widening > 1 else reduction.element)
        native.op = mpi.word(getattr(MPI, reduction.op.upper()))
    else:
        itemsize = bound.native.wide_itemsize
        carrier = np.dtype(f"{'c' if itemsize >= 16 else 'u'}{itemsize}")
        function = result_of("void**", lib.ms_schedule_user_function, bound.native)
        native.op = _user_op(address_of(function))
    native.datatype = mpi.word(MPI.Datatype.fromcode(carrier.char))
    return bound
