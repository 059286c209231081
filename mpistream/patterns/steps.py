"""The format of every schedule: a table with a row for each of one rank's steps.

Every planner writes it, and the core (as `ms_step`), the verifier and the cost model read it.

    SEND     source -> peer
    RECV     target = what peer sent, or op(with, what peer sent)
    COPY     target = source, or op(with, source)
    LIBRARY  the MPI library's own collective, from all of source to all of target

A round begins when the one before it has ended, and a send may have to wait until its receive's
round has begun. The steps of a round run in any order, so none may write what another reads or
writes. A step's target may be exactly its own `with` or source, and otherwise overlaps neither.
Every op is commutative to the bit.

A copy with two or more `terms` has no `with`. Its source is that many vectors of `count` elements,
end to end, which it reduces in order into another buffer. It has its round to itself.

An operand is `count` elements from an offset in a one-dimensional buffer, or else it is a strided
region of an array. The operands of one step are all of one of these kinds, and for regions `count`
is in cells. A region's `with` is its target. Such reductions may share a target, and then run in
the order of their rows. With `terms`, both regions are contiguous and their sizes give the number.

The n-th message to a peer with some tag pairs with that peer's n-th from this rank with that tag.
The two have the same total count, and agree on PIPED and STRIPED.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt

from mpistream.patterns.regions import Region, Scratch


class Kind(IntEnum):
    SEND = 0
    RECV = 1
    COPY = 2
    LIBRARY = 3


class Buffer(IntEnum):
    NONE = 0
    INPUT = 1  # never written
    OUTPUT = 2
    SCRATCH = 3
    WIDE = 4  # scratch for partial results, which native/base/fold.hpp describes
    REGION = 5  # the offset is an index into the table's `regions`


class Flag(IntFlag):
    # Continues the message of the row before it, whose round, kind, peer and tag it shares. Its
    # other flags but FINAL are that row's too. All of a message's rows have a `with`, or none.
    JOINS = 1
    # The piped messages of one peer, tag and direction share a channel with a fixed buffer, which
    # they pass through in pieces, at most one message in a round. Any other message has a channel
    # of its own, which is written directly but uses up some of the NIC's counters.
    PIPED = 2
    # The pipe has two channels, so a long message keeps the link busy. All its messages say so.
    STRIPED = 4
    # The peer of this receive sends from WIDE.
    WIDE_WIRE = 8
    # The result of this step has every rank's contribution, so an average is divided here.
    FINAL = 16
    # Without one of the last two, a message waits until its receiver says that it has started.
    # The user promises that the receiver is done with the last message. Only the send says so.
    READY = 32
    # The same round receives from that peer, so the sender is never more than one start ahead, and
    # two private buffers are enough. Both ends say so.
    ALTERNATING = 64


STEP = np.dtype(
    [
        ("count", np.int64),  # all in elements
        ("target", np.int64),
        ("source", np.int64),
        ("with", np.int64),
        ("round", np.uint32),
        ("peer", np.int32),
        ("tag", np.uint16),
        ("kind", np.uint8),
        ("flags", np.uint8),
        ("target_buffer", np.uint8),
        ("source_buffer", np.uint8),
        ("with_buffer", np.uint8),
        ("terms", np.uint8),
    ]
)

Steps = npt.NDArray[Any]


@dataclass(frozen=True, eq=False)
class StepTable:
    steps: Steps  # in order of round; round numbers may have gaps
    scratch: int = 0  # elements
    wide: int = 0
    regions: Sequence[Region] = ()
    scratch_arrays: Sequence[Scratch] = ()  # these are numbered after the user's arrays

    @cached_property
    def a_round_later(self) -> "StepTable":
        later = self.steps.copy()
        later["round"] += 1
        return StepTable(later)


class RegionWriter:
    """Writes a table of steps on regions. The rounds may be given in any order."""

    def __init__(self) -> None:
        self._rows: list[tuple[int, ...]] = []
        self._regions: list[Region] = []

    def message(
        self, when: int, kind: Kind, peer: int, parts: Sequence[Region], flags: int = 0
    ) -> None:
        """The parts travel one after another, each in C index order."""
        buffers = (0, Buffer.REGION, 0) if kind == Kind.SEND else (Buffer.REGION, 0, 0)
        for part in parts:
            at = len(self._regions)
            self._regions.append(part)
            self._rows.append((part.cells, at, at, 0, when, peer, 0, kind, flags, *buffers, 0))
            flags |= Flag.JOINS.value

    def copy(
        self, when: int, target: Region, source: Region, *, reduces: bool = False, terms: int = 0
    ) -> None:
        at, buffers = len(self._regions), (Buffer.REGION, Buffer.REGION, Buffer.REGION * reduces)
        self._regions += target, source
        self._rows.append(
            (target.cells, at, at + 1, at, when, 0, 0, Kind.COPY, 0, *buffers, min(terms, 255))
        )

    def finish(self, scratch_arrays: Sequence[Scratch] = ()) -> StepTable:
        steps = np.array(sorted(self._rows, key=lambda row: row[4]), STEP)
        return StepTable(steps, regions=self._regions, scratch_arrays=scratch_arrays)


@lru_cache(maxsize=4096)
def one_message(kind: Kind, peer: int | None, flags: int) -> StepTable:
    """Returns the schedule that sends or receives all of array 0. With no peer it is empty."""
    writer = RegionWriter()
    if peer is not None:
        writer.message(0, kind, peer, [Region(0)], flags)
    return writer.finish()


def copy_step(round_number: int, count: int, target: Buffer, source: Buffer) -> Steps:
    """Returns a table of one row, which copies from the start of a buffer to that of another."""
    row = np.zeros(1, STEP)
    row["round"], row["kind"], row["count"] = round_number, Kind.COPY, count
    row["target_buffer"], row["source_buffer"] = target, source
    return row


def in_wide(schedule: StepTable, inputs: int, outputs: int) -> StepTable:
    """Moves a schedule onto copies of its buffers in WIDE, and ends it with a FINAL copy out."""
    starts = np.array([0, 0, inputs, inputs + outputs])  # by Buffer
    steps = schedule.steps.copy()
    for role in ("target", "source", "with"):
        buffers = steps[f"{role}_buffer"]
        steps[role] += starts[buffers]
        buffers[buffers != Buffer.NONE] = Buffer.WIDE
    steps["flags"][steps["kind"] == Kind.RECV] |= np.uint8(Flag.WIDE_WIRE)
    steps["round"] += 1
    given = copy_step(0, inputs, Buffer.WIDE, Buffer.INPUT)
    kept = copy_step(0, outputs, Buffer.WIDE, Buffer.OUTPUT)
    last = copy_step(steps["round"].max(initial=0) + 1, outputs, Buffer.OUTPUT, Buffer.WIDE)
    kept["target"], last["source"], last["flags"] = inputs, inputs, Flag.FINAL
    table = np.concatenate([given, kept, steps, last])
    return StepTable(table, wide=inputs + outputs + schedule.scratch)
