"""Binds a schedule to buffers, and hands it to the core."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mpistream._arrays import dlpack, reductions
from mpistream._arrays.buffers import Buffer
from mpistream._arrays.scratch import scratch_like
from mpistream._base.errors import UsageError
from mpistream._base.native import check, ffi, lib
from mpistream._requests.flat import Flat
from mpistream._runtime import gpu, lifetime
from mpistream.patterns.schedule import (
    Copy,
    Fold,
    Mode,
    Recv,
    Reduce,
    Region,
    Rows,
    Schedule,
    Send,
    Step,
)

_MODES = {mode: getattr(lib, f"MS_MODE_{mode.name}") for mode in Mode}


def _common_place(buffers: Sequence[Buffer], name: str) -> gpu.Place:
    # An empty array may have no address to tell its GPU by.
    places = sorted({buffer.place for buffer in buffers if buffer.length} or {buffers[0].place})
    if len(places) > 1:
        raise UsageError(f"{name}: its arrays are on {places[0]} and on {places[1]}; use one place")
    return places[0]


class _Part(NamedTuple):
    window: Buffer
    rows: Rows | None = None


class _Lowering:
    def __init__(self, schedule: Schedule, buffers: Sequence[Buffer]) -> None:
        self.buffers = list(buffers)
        self.buffers += [scratch_like(self._window(model)) for model in schedule.scratch]
        self.steps: list[dict[str, Any]] = []
        self._allocations: list[Any] = []  # cffi frees what only a struct points to

    def new(self, kind: str, value: Any) -> Any:
        self._allocations.append(ffi.new(kind, value))
        return self._allocations[-1]

    def _window(self, region: Region) -> Buffer:
        buffer = self.buffers[region.buffer]
        if isinstance(region.box, Rows):
            return replace(buffer, shape=(len(region.box), *buffer.shape[1:]))
        return buffer.window(region.box)

    def _part(self, region: Region) -> _Part:
        return _Part(self._window(region), region.box if isinstance(region.box, Rows) else None)

    def _region(self, part: _Part) -> dict[str, Any]:
        window, rows = part.window, ffi.NULL
        if part.rows is not None:
            rows = ffi.from_buffer("int64_t[]", np.ascontiguousarray(part.rows.indices))
            self._allocations.append(rows)
        return {
            "base": ffi.cast("void*", window.address),
            "itemsize": window.itemsize,
            "ndim": len(window.shape),
            "shape": self.new("int64_t[]", window.shape),
            "strides": self.new("int64_t[]", window.strides),
            "rows": rows,
        }

    def _add(self, kind: int, when: int, parts: Sequence[_Part], op: str = "", **more: int) -> None:
        element = " and ".join(dict.fromkeys(part.window.element for part in parts))
        if op:
            op, element = reductions.core_terms(op, element)
            more["op"] = getattr(lib, f"MS_OP_{op.upper()}")
        self.steps.append(
            {
                "kind": kind,
                "round": when,
                "regions": self.new("ms_region[]", list(map(self._region, parts))),
                "region_count": len(parts),
                "element": self.new("char[]", element.encode()),
                **more,
            }
        )

    def _copy(self, when: int, *parts: _Part) -> None:
        if parts[0].window.is_swapped != parts[1].window.is_swapped:
            axis = int(any(part.rows is not None for part in parts))  # rows are of the first
            parts = tuple(_Part(part.window.as_bytes(axis), part.rows) for part in parts)
        self._add(lib.MS_STEP_COPY, when, parts)

    def add_folds(self, folds: Sequence[Fold], round_number: int) -> None:
        """In three rounds: their terms are packed, reduced and put back. The folds are of one
        buffer and have equally many terms, so one step reduces them all."""
        when, terms, model = (
            3 * round_number,
            len(folds[0].sources) + 1,
            self._window(folds[0].target),
        )
        length = sum(self._window(fold.target).length for fold in folds)
        room = scratch_like(replace(model.as_numbers(), shape=(terms + 1, length)))
        self.buffers.append(room)
        start = 0
        for fold in folds:
            parts = [self._part(region) for region in (fold.target, *fold.sources)]
            parts = [_Part(part.window.as_numbers(), part.rows) for part in parts]
            shape, own = parts[0].window.shape, slice(start, start + parts[0].window.length)
            layout = {"shape": shape, "strides": dlpack.c_strides(shape, room.itemsize)}
            *rows, result = (
                _Part(replace(room.row(at).run(own), **layout)) for at in range(terms + 1)
            )
            for row, part in zip(rows, parts, strict=True):
                self._copy(when, row, part)
            self._copy(when + 2, parts[0], result)
            start = own.stop
        whole = _Part(room.row(terms)), _Part(room.window((slice(0, terms),)))
        self._add(lib.MS_STEP_FOLD, when + 1, whole, folds[0].op)

    def add(self, step: Step, round_number: int) -> None:
        when = 3 * round_number
        if isinstance(step, Send | Recv):
            kind = lib.MS_STEP_SEND if isinstance(step, Send) else lib.MS_STEP_RECV
            parts = list(map(self._part, step.regions))
            self._add(kind, when, parts, peer=step.peer, tag=step.tag, mode=_MODES[step.mode])
        elif isinstance(step, Copy):
            self._copy(when, self._part(step.target), self._part(step.source))
        elif isinstance(step, Reduce):
            parts = [self._part(step.target), self._part(step.source)]
            self._add(lib.MS_STEP_REDUCE, when + 1, parts, step.op)


def create_request(
    comm: Any, schedule: Schedule | Flat, buffers: Sequence[Buffer], name: str, sequence: int
) -> tuple[Any, list[Buffer]]:
    """Returns an ms_request, which keeps the buffers alive, and those that are the user's."""
    place = _common_place(buffers, name)
    flat = schedule if isinstance(schedule, Flat) else None
    if isinstance(schedule, Flat):
        schedule, buffers = schedule.packing()
    lowering = _Lowering(schedule, buffers)
    for number, round_steps in enumerate(schedule.rounds):
        folds: dict[tuple[int, int], list[Fold]] = {}
        for step in round_steps:
            if isinstance(step, Fold):
                folds.setdefault((step.target.buffer, len(step.sources)), []).append(step)
            else:
                lowering.add(step, number)
        for alike in folds.values():
            lowering.add_folds(alike, number)
    steps = sorted(lowering.steps, key=lambda step: step["round"])
    producers = {buffer.producer for buffer in lowering.buffers if buffer.length} - {None}
    users = [buffer for buffer in lowering.buffers if buffer.length and not buffer.is_private]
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
        "spans": lowering.new("ms_span[]", [buffer.span for buffer in users]),
        "span_count": len(users),
        "lease": lifetime.lease((lowering.buffers, flat)),
    }
    handle = ffi.new("ms_request**")
    check(lib.ms_request_create(comm, ffi.new("ms_schedule*", fields), handle))
    return handle[0], users
