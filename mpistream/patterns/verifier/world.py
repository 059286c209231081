"""Puts all ranks' steps in one table, and all their buffers in one address space."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import numpy.typing as npt

from mpistream._base.errors import Error, UsageError
from mpistream.patterns.steps import STEP, Buffer, Flag, Kind, Steps, StepTable
from mpistream.patterns.topology import Indices

# The compiled loops need plain integers.
SEND, RECV, COPY, LIBRARY = map(int, Kind)
NONE, INPUT, OUTPUT, SCRATCH, WIDE = map(int, list(Buffer)[:5])
JOINS, PIPED, STRIPED, WIDE_WIRE, FINAL = map(int, list(Flag)[:5])

# The collectives in which that buffer holds only the rank's own block.
_WITH_BLOCKS = {INPUT: ("allgather", "gather"), OUTPUT: ("reduce_scatter", "scatter")}

MOST_RANKS, MOST_STEPS = 4096, 20_000_000
Numbers = npt.NDArray[np.int32]
Fault = tuple[int, int, int]  # a loop's error code (0 for none), the row, and a detail


class ScheduleError(Error):
    """The schedules are wrong. The message says where and how."""

    __module__ = "mpistream.schedules"


@dataclass(frozen=True)
class Goal:
    collective: str | None  # one of Call's, or "alltoall", or None to prove only that they run
    length: int = 0
    root: int = 0
    in_place: bool | Sequence[bool] = False
    is_wide: bool = False
    has_finals: bool = False
    lengths: Sequence[tuple[int, int]] = ()  # with no collective, each rank's INPUT and OUTPUT
    counts: Sequence[int] | None = None  # each rank's block, unless they are as even as can be

    @property
    def reduces(self) -> bool:
        return self.collective in ("reduce_scatter", "allreduce", "reduce")

    def edges(self, size: int) -> Indices:
        """Returns where each rank's block begins, with an extra entry for the end."""
        if self.counts is not None:
            return np.cumsum([0, *self.counts])
        rank = np.arange(size + 1)
        return rank * (self.length // size) + np.minimum(rank, self.length % size)

    def holds_a_block(self, buffer: int) -> bool:
        return self.collective in _WITH_BLOCKS[buffer]


@dataclass(frozen=True)
class World:
    goal: Goal
    steps: Steps
    firsts: Indices  # [rank]: its first row, with an extra entry for the end
    bases: Indices  # [rank, buffer]: its address. In place, INPUT and OUTPUT overlap
    sizes: Indices  # [rank, buffer]
    edges: Indices  # [rank]: where its block of the vector begins, with an extra entry for the end
    # After shrinking, these give the original address and vector index at which each cell begins.
    addresses: Indices | None = None
    indices: Indices | None = None

    @classmethod
    def of(cls, goal: Goal, schedules: Iterable[StepTable]) -> "World":
        steps, firsts, reserved = np.empty(1 << 12, STEP), [0], []
        for schedule in schedules:
            firsts.append(firsts[-1] + len(schedule.steps))
            reserved.append((schedule.scratch, schedule.wide))
            if len(reserved) > MOST_RANKS or firsts[-1] > MOST_STEPS:
                raise too_large(f"more than {MOST_RANKS:,} ranks or {MOST_STEPS:,} steps in all")
            steps = _extended(steps, firsts[-2], schedule.steps)
        size = len(reserved)
        if not 0 <= goal.root < size:
            raise UsageError(f"there are schedules for {size} ranks, so no rank {goal.root}")
        edges = goal.edges(size)
        sizes = np.zeros((size, WIDE + 1), np.int64)
        sizes[:, SCRATCH:] = reserved
        sizes[:, INPUT], sizes[:, OUTPUT] = lengths_for(goal, np.diff(edges))
        if sizes.min() < 0 or sizes.sum(dtype=float) > 2**60:
            raise ScheduleError("a buffer's length is negative, or more than any memory holds")
        bases = _bases(goal, sizes, edges)
        return cls(goal, steps[: firsts[-1]], np.array(firsts), bases, sizes, edges)

    @property
    def size(self) -> int:
        return len(self.bases)

    @property
    def extent(self) -> int:
        return int(self.bases[-1, WIDE] + self.sizes[-1, WIDE])

    @cached_property
    def moved(self) -> int:
        return int(self.steps["count"].sum(dtype=float))  # a float cannot wrap round

    @property
    def effort(self) -> int:
        """The work of a pass over the steps, in elements moved. A row counts as 20 elements."""
        return 20 * len(self.steps) + self.moved

    def starts(self, buffer: int) -> Indices:
        """Returns the index in the vector at which that buffer begins on each rank."""
        return self.edges[:-1] * self.goal.holds_a_block(buffer)

    def rank_of(self, row: int) -> int:
        return int(self.firsts.searchsorted(row, side="right")) - 1

    def index(self, cell: int) -> int:
        return int(cell if self.indices is None else self.indices[cell])

    def element(self, rank: int, buffer: int, offset: int) -> str:
        if self.addresses is not None:
            base = self.bases[rank, buffer]
            offset = self.addresses[base + offset] - self.addresses[base]
        return f"{Buffer(buffer).name.lower()}[{offset}]"

    def operand(self, row: int, role: str, nth: int) -> str:
        step = self.steps[row]
        return self.element(self.rank_of(row), step[role + "_buffer"], step[role] + nth)

    def action(self, row: int) -> str:
        step = self.steps[row]
        names = {SEND: "send to rank {}", RECV: "receive from rank {}", COPY: "copy"}
        return names.get(int(step["kind"]), "step").format(step["peer"])

    def where(self, row: int) -> str:
        round_ = self.steps[row]["round"]
        return f"rank {self.rank_of(row)}'s {self.action(row)} in round {round_}"


def lengths_for(goal: Goal, blocks: Indices) -> tuple[Indices | int, Indices | int]:
    """Returns the lengths of INPUT and OUTPUT on every rank."""
    if goal.collective is None:
        given, wanted = np.array(goal.lengths).T
        return given, wanted
    given, wanted = (blocks if goal.holds_a_block(one) else goal.length for one in (INPUT, OUTPUT))
    is_root = np.arange(len(blocks)) == goal.root
    if goal.collective == "scatter":
        return given * is_root, wanted
    if goal.collective in ("gather", "reduce"):
        return given, wanted * is_root
    return 0 if goal.collective == "bcast" else given, wanted


def too_large(why: str) -> UsageError:
    return UsageError(f"these schedules are too large to verify: they have {why}")


def _extended(table: Steps, used: int, rows: Steps) -> Steps:
    """Appends rows. The table grows 16-fold, since pages cost nothing until they are touched."""
    end = used + len(rows)
    if end > len(table):
        table, old = np.empty(min(max(16 * len(table), end), MOST_STEPS), STEP), table
        table[:used].view(np.uint8)[:] = old[:used].view(np.uint8)
    table[used:end].view(np.uint8)[:] = np.ascontiguousarray(rows, STEP).view(np.uint8)
    return table


def _bases(goal: Goal, sizes: Indices, edges: Indices) -> Indices:
    bases: Indices = sizes.cumsum().reshape(sizes.shape) - sizes
    if goal.collective not in (None, "barrier", "bcast", "alltoall"):
        part, whole = (OUTPUT, INPUT) if goal.holds_a_block(OUTPUT) else (INPUT, OUTPUT)
        within = bases[:, whole] + edges[:-1] * goal.holds_a_block(part)
        bases[:, part] = np.where(goal.in_place & (sizes[:, whole] > 0), within, bases[:, part])
    return bases
