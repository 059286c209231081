"""Binds a flat schedule, a table of steps over one-dimensional buffers, to its operands."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mpistream._arrays.buffers import Buffer
from mpistream._arrays.reductions import Reduction
from mpistream._arrays.scratch import scratch_like
from mpistream._base.native import ffi, lib
from mpistream._requests.operands import Operands
from mpistream.patterns.flat import FlatSchedule
from mpistream.patterns.schedule import Copy, Region, Schedule

if TYPE_CHECKING:
    from mpistream._requests.library import LibraryCall


class Flat:
    """`native` is the core's ms_flat. With `in_bytes`, the schedule counts bytes, not elements."""

    residual: Any = None  # of a compressor with error feedback
    library: "LibraryCall | None" = None

    def __init__(
        self,
        schedule: FlatSchedule,
        operands: Operands,
        *,
        algorithm: str | None = None,
        reduction: Reduction | None = None,
        in_bytes: bool = False,
        is_synchronizing: bool = False,
        has_common_rounds: bool = False,
        is_replannable: bool = False,
    ) -> None:
        self.algorithm, self._operands = algorithm, operands
        model = replace(operands.output, place=operands.place)
        itemsize = 1 if in_bytes else model.itemsize
        reduction = reduction or Reduction("sum", "uint8" if in_bytes else model.element)
        wide_size = itemsize * reduction.widening
        self._buffers = [
            operands.input,
            operands.output,
            scratch_like(replace(model, shape=(schedule.scratch,), itemsize=itemsize)),
            scratch_like(replace(model, shape=(schedule.wide,), itemsize=wide_size)),
        ]
        scale = model.itemsize // itemsize
        lengths = [operands.input.length * scale, operands.output.length * scale]
        self._steps = ffi.from_buffer("char[]", np.ascontiguousarray(schedule.steps))
        self._element = ffi.new("char[]", reduction.element.encode())
        fields = {
            "steps": ffi.cast("ms_flat_step*", self._steps),
            "step_count": len(schedule.steps),
            "buffers": [ffi.NULL, *(ffi.cast("void*", one.address) for one in self._buffers)],
            "lengths": [0, *lengths, schedule.scratch, schedule.wide],
            "itemsize": itemsize,
            "element": self._element,
            "op": getattr(lib, f"MS_OP_{reduction.op.upper()}"),
            "divisor": reduction.divisor,
            "wide_itemsize": wide_size,
            "headroom": reduction.headroom,
            "is_synchronizing": is_synchronizing,
            "has_common_rounds": has_common_rounds,
            "is_replannable": is_replannable,
        }
        self.native: Any = ffi.new("ms_flat*", fields)

    def add_watchers(self, rank: int, size: int) -> None:
        """The ranks at powers of two from this one, so that a failure takes log2(size) hops."""
        ranks = [(rank + 2**power) % size for power in range((size - 1).bit_length())]
        self._watchers = ffi.new("int[]", ranks)
        self.native.watchers, self.native.watcher_count = self._watchers, len(ranks)

    def packing(self) -> tuple[Schedule, list[Buffer]]:
        """The copies before and after it, as rounds, and every buffer that either uses."""
        buffers = list(self._buffers)

        def region(buffer: Buffer) -> Region:
            buffers.append(buffer)
            return Region(len(buffers) - 1)

        rounds = tuple(
            tuple(Copy(region(target), region(source)) for target, source in copies)
            for copies in (self._operands.before, self._operands.finishing, self._operands.after)
        )
        return Schedule(rounds), buffers
