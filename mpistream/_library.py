"""`algorithm="mpi"`: the MPI library's own nonblocking collective, as one step of a schedule."""

from typing import Any

import numpy as np

from mpistream import _mpi
from mpistream._core import ffi, lib
from mpistream._mpi import MPI
from mpistream.patterns.collectives import Call, block
from mpistream.patterns.flat import STEP, Buffer, Flag, FlatSchedule, Kind

_LARGEST_COUNT = 2**31 - 1
_REDUCTIONS = ("allreduce", "reduce_scatter")


def obstacle(call: Call) -> str | None:
    """Why the library cannot do it."""
    if MPI.Query_thread() != MPI.THREAD_MULTIPLE:
        return "it needs MPI_THREAD_MULTIPLE, and MPI was started with less"
    reduces = call.collective in _REDUCTIONS
    if call.length * (1 if reduces else call.itemsize) > _LARGEST_COUNT:
        return f"MPI counts at most {_LARGEST_COUNT} {'elements' if reduces else 'bytes'}"
    return None


def _row(round_number: int, kind: Kind, count: int, target: Buffer, source: Buffer) -> Any:
    row = np.zeros(1, STEP)
    row["round"], row["kind"], row["count"] = round_number, kind, count
    row["target_buffer"], row["source_buffer"] = target, source
    return row


class LibraryCall:
    """`native` is the core's ms_library_call, which waits for a communicator of its own."""

    def __init__(self, call: Call, element: str, op: str, rank: int, size: int) -> None:
        own = block(call.length, size, rank)
        share, reduces = own.stop - own.start, call.collective in _REDUCTIONS
        is_root = call.root == rank
        source_length, target_length = {
            "barrier": (0, 0),
            "bcast": (call.length, 0) if is_root else (0, call.length),
            "allgather": (share, call.length),
            "reduce_scatter": (call.length, share),
            "allreduce": (call.length, call.length),
        }[call.collective]
        self.schedule = self._schedule(call, source_length, target_length)

        unit = 1 if reduces else call.itemsize
        has_blocks = call.collective in ("allgather", "reduce_scatter")
        name: str = call.collective
        self._counts = ffi.NULL
        if has_blocks and call.length % size:
            blocks = [block(call.length, size, other) for other in range(size)]
            counts = [one.stop - one.start for one in blocks] + [one.start for one in blocks]
            self._counts = ffi.new("int[]", [unit * count for count in counts])
            name += "" if reduces else "v"
        elif call.collective == "reduce_scatter":
            name += "_block"
        datatype = MPI.BYTE
        if reduces:
            datatype = MPI.Datatype.fromcode(np.dtype("f" if call.is_wide else element).char)
        self.comm = ffi.new("ms_mpi_handle*")
        fields = {
            "kind": getattr(lib, f"MS_LIBRARY_{call.collective.upper()}"),
            "function": _mpi.function(f"MPI_I{name}"),
            "comm": self.comm,
            "datatype": _mpi.word(datatype),
            "op": _mpi.word(getattr(MPI, "SUM" if op == "avg" else op.upper())),
            "in_place": ffi.cast("void*", int(MPI.IN_PLACE) if call.is_wide else 0),
            "counts": self._counts,
            "count": unit * (share if has_blocks else call.length),
            "root": call.root,
            "source_length": source_length,
            "target_length": target_length,
        }
        self.native = ffi.new("ms_library_call*", fields)

    @staticmethod
    def _schedule(call: Call, inputs: int, outputs: int) -> FlatSchedule:
        source = Buffer.OUTPUT if call.collective == "bcast" else Buffer.INPUT
        # MPI has no 16-bit floats. And it wants all ranks in place or none, where ours may differ.
        is_staged = call.is_wide or call.in_place
        stage = Buffer.WIDE if call.is_wide else Buffer.SCRATCH
        result = Buffer.WIDE if call.is_wide else Buffer.OUTPUT
        rows = [
            _row(0, Kind.COPY, inputs if is_staged else 0, stage, source),
            _row(1, Kind.LIBRARY, 0, result, stage if is_staged else source),
            _row(2, Kind.COPY, outputs, Buffer.OUTPUT, result),
        ]
        rows[-1]["flags"] = Flag.FINAL
        steps, room = np.concatenate(rows), inputs if is_staged else 0
        return FlatSchedule(steps, wide=room) if call.is_wide else FlatSchedule(steps, room)
