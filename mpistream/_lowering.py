"""Binds a schedule to buffers, and hands it to the core."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpistream import _gpu, _lifetime
from mpistream._buffers import Buffer
from mpistream._core import check, ffi, lib
from mpistream._errors import UsageError
from mpistream._flat import Flat
from mpistream._scratch import scratch_like
from mpistream.patterns.schedule import Copy, Mode, Recv, Reduce, Region, Rows, Schedule, Send, Step

_KINDS = {
    Send: lib.MS_STEP_SEND,
    Recv: lib.MS_STEP_RECV,
    Copy: lib.MS_STEP_COPY,
    Reduce: lib.MS_STEP_REDUCE,
}
_MODES = {mode: getattr(lib, f"MS_MODE_{mode.name}") for mode in Mode}


def _common_place(buffers: Sequence[Buffer], name: str) -> _gpu.Place:
    # An empty array may have no address to tell its GPU by.
    places = sorted({buffer.place for buffer in buffers if buffer.length} or {buffers[0].place})
    if len(places) > 1:
        raise UsageError(f"{name}: its arrays are on {places[0]} and on {places[1]}; use one place")
    return places[0]


class _Lowering:
    def __init__(self, schedule: Schedule, buffers: Sequence[Buffer]) -> None:
        self.buffers = list(buffers)
        self.buffers += [scratch_like(self._window(model)) for model in schedule.scratch]
        self._allocations: list[Any] = []  # cffi frees what only a struct points to

    def new(self, kind: str, value: Any) -> Any:
        self._allocations.append(ffi.new(kind, value))
        return self._allocations[-1]

    def _window(self, region: Region) -> Buffer:
        buffer = self.buffers[region.buffer]
        if isinstance(region.box, Rows):
            return replace(buffer, shape=(len(region.box), *buffer.shape[1:]))
        return buffer.window(region.box)

    def _region(self, region: Region, window: Buffer) -> dict[str, Any]:
        rows = ffi.NULL
        if isinstance(region.box, Rows):
            rows = ffi.from_buffer("int64_t[]", np.ascontiguousarray(region.box.indices))
            self._allocations.append(rows)
        return {
            "base": ffi.cast("void*", window.address),
            "itemsize": window.itemsize,
            "ndim": len(window.shape),
            "shape": self.new("int64_t[]", window.shape),
            "strides": self.new("int64_t[]", window.strides),
            "rows": rows,
        }

    def step(self, step: Step, round_number: int) -> dict[str, Any]:
        fields = {"kind": _KINDS[type(step)], "round": round_number}
        if isinstance(step, Send | Recv):
            regions = step.regions
            fields |= {"peer": step.peer, "tag": step.tag, "mode": _MODES[step.mode]}
        else:
            regions = (step.target, step.source)
        if isinstance(step, Reduce):
            fields["op"] = getattr(lib, f"MS_OP_{step.op.upper()}")
        windows = [self._window(region) for region in regions]
        element = " and ".join(dict.fromkeys(window.element for window in windows))
        return fields | {
            "regions": self.new("ms_region[]", list(map(self._region, regions, windows))),
            "region_count": len(windows),
            "element": self.new("char[]", element.encode()),
        }


def create_request(
    comm: Any, schedule: Schedule | Flat, buffers: Sequence[Buffer], name: str, sequence: int
) -> Any:
    """Returns an ms_request, which keeps the buffers alive."""
    place = _common_place(buffers, name)
    flat = schedule if isinstance(schedule, Flat) else None
    if isinstance(schedule, Flat):
        schedule, buffers = schedule.packing()
    lowering = _Lowering(schedule, buffers)
    producers = {buffer.producer for buffer in lowering.buffers if buffer.length} - {None}
    steps = [
        lowering.step(step, number)
        for number, steps in enumerate(schedule.rounds)
        for step in steps
    ]
    fields = {
        "steps": lowering.new("ms_step[]", steps),
        "step_count": len(steps),
        "flat": flat.native if flat else ffi.NULL,
        "name": lowering.new("char[]", name.encode()),
        "sequence": sequence,
        "place": place,
        "is_read_only": not all(buffer.is_writable for buffer in buffers),
        "producers": lowering.new("void*[]", [ffi.cast("void*", one) for one in producers]),
        "producer_count": len(producers),
        "lease": _lifetime.lease((lowering.buffers, flat)),
    }
    handle = ffi.new("ms_request**")
    check(lib.ms_request_create(comm, ffi.new("ms_schedule*", fields), handle))
    return handle[0]
