"""Collects a rank's steps, many rows at a time: any argument may be an array."""

from typing import NamedTuple

import numpy as np

from mpistream.patterns.collectives.call import Call
from mpistream.patterns.flat import STEP, Buffer, Flag, FlatSchedule, Kind
from mpistream.patterns.topology import Indices, Topology

Ints = int | Indices

# NumPy takes plain integers several times faster than it takes members of an enum.
NONE, INPUT, OUTPUT, SCRATCH, WIDE = map(int, Buffer)
JOINS, PIPED, STRIPED, WIDE_WIRE, FINAL = map(int, Flag)
_SEND, _RECV, _COPY = map(int, (Kind.SEND, Kind.RECV, Kind.COPY))

_FIELDS = (
    *("round", "peer", "tag", "flags", "kind", "count"),
    *("target_buffer", "target", "source_buffer", "source", "with_buffer", "with"),
)
_ROUND, _PEER, _FLAGS, _KIND, _COUNT = 0, 1, 3, 4, 5
_BUFFERS, _OFFSETS, _BATCH = slice(6, 12, 2), slice(7, 12, 2), 12


class Place(NamedTuple):
    buffer: Ints
    offset: Ints = 0


class Route(NamedTuple):
    peer: Ints
    tag: Ints = 0
    flags: Ints = 0


NOWHERE = Place(NONE)


class Table:
    """The rows of one call that share a round and a peer are one message. Empty rows are dropped,
    except in a barrier, and rows that continue each other in memory are merged."""

    def __init__(self, call: Call, topology: Topology, rank: int) -> None:
        self.call, self.topology, self.rank = call, topology, rank
        self.input = OUTPUT if call.in_place and call.collective == "allreduce" else INPUT
        self._batches: list[Indices] = []
        self._reserved = {SCRATCH: 0, WIDE: 0}

    def reserve(self, count: int, *, is_partial: bool = True) -> Place:
        buffer = WIDE if is_partial and self.call.is_wide else SCRATCH
        self._reserved[buffer] += count
        return Place(buffer, self._reserved[buffer] - count)

    def send(self, when: Ints, route: Route, count: Ints, source: Place) -> None:
        self._add(when, *route, _SEND, count, *NOWHERE, *source, *NOWHERE)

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
        self._add(when, route.peer, route.tag, flags, _RECV, count, *target, *NOWHERE, *with_)

    def copy(self, when: int, count: Ints, target: Place, source: Place, flags: int = 0) -> None:
        self._add(when, 0, 0, flags, _COPY, count, *target, *source, *NOWHERE)

    def _add(self, *values: Ints) -> None:
        batch = np.zeros((len(_FIELDS) + 1, *np.broadcast(*values[:6]).shape), np.int64)
        for field, value in enumerate((*values, len(self._batches))):
            if type(value) is not int or value:
                batch[field] = value
        self._batches.append(batch.reshape(len(batch), -1))

    def finish(self) -> FlatSchedule:
        if not self._batches:
            return FlatSchedule(np.zeros(0, STEP))
        rows = np.concatenate(self._batches, axis=1)
        order = rows[_ROUND].argsort(kind="stable")
        if self.call.collective != "barrier":
            order = order[rows[_COUNT][order] > 0]
        rows = _joined(rows.take(order, axis=1))
        steps = np.zeros(rows.shape[1], STEP)
        for field, column in zip(_FIELDS, rows, strict=False):
            steps[field] = column
        return FlatSchedule(steps, self._reserved[SCRATCH], self._reserved[WIDE])


def _joined(rows: Indices) -> Indices:
    row, before = rows[:, 1:], rows[:, :-1]
    joins = (row[_BATCH] == before[_BATCH]) & (row[_ROUND] == before[_ROUND])
    joins &= row[_PEER] == before[_PEER]
    if not joins.any():
        return rows
    row[_FLAGS] |= joins & (row[_KIND] != _COPY)
    follows = (row[_OFFSETS] - before[_OFFSETS] == before[_COUNT]) | (row[_BUFFERS] == NONE)
    heads = np.concatenate(([True], ~(joins & follows.all(axis=0)))).nonzero()[0]
    merged = rows.take(heads, axis=1)
    merged[_COUNT] = np.add.reduceat(rows[_COUNT], heads)
    return merged
