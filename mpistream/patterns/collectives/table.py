"""Builds a rank's table of steps, many rows at a time: any argument may be an array."""

from typing import NamedTuple

import numpy as np

from mpistream.patterns.collectives.call import Call
from mpistream.patterns.steps import STEP, Buffer, Flag, Kind, Steps, StepTable
from mpistream.patterns.topology import Indices, Topology

Ints = int | Indices

# NumPy takes plain integers several times faster than it takes members of an enum.
NONE, INPUT, OUTPUT, SCRATCH, WIDE = map(int, list(Buffer)[:5])
JOINS, PIPED, STRIPED, WIDE_WIRE, FINAL = map(int, list(Flag)[:5])
_SEND, _RECV, _COPY = map(int, (Kind.SEND, Kind.RECV, Kind.COPY))

_FIELDS = (
    *("round", "peer", "tag", "flags", "kind", "count"),
    *("target_buffer", "target", "source_buffer", "source", "with_buffer", "with"),
    "terms",
)
_BYTES = np.dtype((np.void, STEP.itemsize))  # NumPy concatenates these faster than records


class Place(NamedTuple):
    buffer: Ints
    offset: Ints = 0


class Route(NamedTuple):
    peer: Ints
    tag: Ints = 0
    flags: Ints = 0


NOWHERE = Place(NONE)


class Table:
    """Rows with the same round, kind, peer and tag form one message, and must be added in one go.
    Empty rows are dropped, except in a barrier, and contiguous rows are merged."""

    def __init__(self, call: Call, topology: Topology, rank: int) -> None:
        self.call, self.topology, self.rank = call, topology, rank
        self.own = call.block(topology.size, rank)
        self.input = OUTPUT if call.in_place and call.collective == "allreduce" else INPUT
        self._batches: list[Steps] = [np.zeros(0, _BYTES)]
        self._reserved = {SCRATCH: 0, WIDE: 0}

    def reserve(self, count: int, *, is_partial: bool = True) -> Place:
        buffer = WIDE if is_partial and self.call.is_wide else SCRATCH
        self._reserved[buffer] += count
        return Place(buffer, self._reserved[buffer] - count)

    def send(self, when: Ints, route: Route, count: Ints, source: Place) -> None:
        self._add(when, *route, _SEND, count, *NOWHERE, *source, *NOWHERE, 0)

    def recv(
        self,
        when: Ints,
        route: Route,
        count: Ints,
        target: Place,
        with_: Place = NOWHERE,
        flags: Ints = 0,
    ) -> None:
        flags = route.flags | flags
        self._add(when, route.peer, route.tag, flags, _RECV, count, *target, *NOWHERE, *with_, 0)

    def copy(
        self, when: int, count: Ints, target: Place, source: Place, flags: int = 0, terms: int = 0
    ) -> None:
        self._add(when, 0, 0, flags, _COPY, count, *target, *source, *NOWHERE, terms)

    def _add(self, *values: Ints) -> None:
        batch = np.zeros(np.broadcast(*values[:6]).shape, STEP)
        for field, value in zip(_FIELDS, values, strict=True):
            if type(value) is not int or value:
                batch[field] = value
        self._batches.append(batch.ravel().view(_BYTES))

    def finish(self) -> StepTable:
        steps = np.concatenate(self._batches).view(STEP)
        order = steps["round"].argsort(kind="stable")
        if self.call.collective != "barrier" and not steps["count"].all():
            order = order[steps["count"][order] > 0]
        return StepTable(_joined(steps.take(order)), self._reserved[SCRATCH], self._reserved[WIDE])


def _joined(steps: Steps) -> Steps:
    row, before = steps[1:], steps[:-1]
    joins = (row["round"] == before["round"]) & (row["kind"] == before["kind"])
    if not joins.any():
        return steps
    joins &= (row["peer"] == before["peer"]) & (row["tag"] == before["tag"])
    row["flags"] |= joins & (row["kind"] != _COPY)
    for role in ("target", "source", "with"):
        buffer = row[role + "_buffer"]
        joins &= buffer == before[role + "_buffer"]
        joins &= (row[role] - before[role] == before["count"]) | (buffer == NONE)
    heads = np.concatenate(([True], ~joins)).nonzero()[0]
    merged = steps.take(heads)
    merged["count"] = np.add.reduceat(steps["count"], heads)
    return merged
