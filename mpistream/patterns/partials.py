"""Finds the partial results of a user's schedule, and moves them where they cannot overflow.

Each value is given the least and the most terms that any of its elements has. It is a partial
result unless it is a single term, or has as many terms as any value on any rank. So a schedule
keeps its steps, and needs a copy only for a message that mixes the two kinds.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mpistream.patterns.steps import Buffer, Flag, Kind, Steps, StepTable, copy_step

Terms = tuple[float, float]  # the least and the most; as floats, they cannot overflow
_ROLES = ("target", "source", "with")


def may_have_partials(table: StepTable) -> bool:
    """Whether this rank does anything after it has reduced."""
    steps = table.steps
    rounds = steps["round"][steps["with_buffer"] != Buffer.NONE]
    return bool(len(rounds) and rounds[0] < steps["round"][-1])


class TermCounter:
    """Follows one rank's table. The input, output and scratch lie end to end, cut into pieces at
    the ends of every operand."""

    def __init__(self, table: StepTable, inputs: int, outputs: int) -> None:
        self._table, steps = table, table.steps
        self._starts = np.array([0, 0, inputs, inputs + outputs])  # by Buffer
        begins = np.stack([steps[role] + self._starts[steps[f"{role}_buffer"]] for role in _ROLES])
        is_used = np.stack([steps[f"{role}_buffer"] != Buffer.NONE for role in _ROLES])
        ends = begins + steps["count"] * is_used
        self._cuts = np.unique([*self._starts, *begins.flat, *ends.flat])
        first, last = np.searchsorted(self._cuts, [begins, ends]).tolist()
        self._pieces = {role: list(map(slice, first[n], last[n])) for n, role in enumerate(_ROLES)}
        self._terms = np.ones((len(self._cuts), 2))
        self._arrived: list[Terms] = []
        self.most = 1.0

    def operations(self) -> Iterator[tuple[Kind, int, range]]:
        """Yields the kind, the peer and the rows of each message or copy. Sends lead each round."""
        steps = self._table.steps
        heads = np.flatnonzero(steps["flags"] & Flag.JOINS == 0)
        ends = [*heads[1:], len(steps)]
        for nth in np.lexsort((steps["kind"][heads], steps["round"][heads])):
            head = steps[heads[nth]]
            yield Kind(head["kind"]), int(head["peer"]), range(heads[nth], ends[nth])

    def terms_of(self, rows: range, role: str = "source") -> Terms:
        terms = np.concatenate([self._terms[self._pieces[role][row]] for row in rows])
        return float(terms[:, 0].min(initial=math.inf)), float(terms[:, 1].max(initial=0))

    def receive(self, rows: range, terms: Terms) -> None:
        self._arrived.append(terms)
        self._write(rows, terms)

    def copy(self, rows: range) -> None:
        self._write(rows, self.terms_of(rows))

    def _write(self, rows: range, terms: Terms) -> None:
        for row in rows:
            least, most = terms
            if self._table.steps["with_buffer"][row]:
                least, most = map(
                    sum, zip(terms, self.terms_of(range(row, row + 1), "with"), strict=True)
                )
            self._terms[self._pieces["target"][row]] = least, most
            self.most = max(self.most, most)

    def widened(self, most: float) -> StepTable:
        """Call this after every operation has been counted. `most` is the largest of any rank."""

        def is_partial(terms: Any) -> Any:
            least, greatest = np.transpose(terms)
            return (greatest > 1) & (least < most)

        steps, arrivals = self._table.steps.copy(), iter(self._arrived)
        steps["round"] = 2 * steps["round"] + 1
        moved: list[tuple[int, str]] = []  # the operands that are in WIDE, by row and role
        copies: set[tuple[int, int]] = set()  # the pieces that must go there first, by round

        def read(rows: range, role: str) -> None:
            for row in rows if is_partial(self.terms_of(rows, role)) else ():
                moved.append((row, role))
                pieces = self._pieces[role][row]
                plain = pieces.start + np.flatnonzero(~is_partial(self._terms[pieces]))
                copies.update((steps["round"][row] - 1, piece) for piece in plain)

        self._terms[:] = 1
        for kind, _, rows in self.operations():
            terms = next(arrivals) if kind == Kind.RECV else self.terms_of(rows)
            read(rows, "source")
            for row in rows if kind != Kind.SEND else ():
                one = range(row, row + 1)
                read(one, "with")
                self._write(one, terms)
                if kind == Kind.RECV and is_partial(terms):
                    steps["flags"][row] |= Flag.WIDE_WIRE
                if is_partial(self.terms_of(one, "target")):
                    moved.append((row, "target"))
        outputs = range(*np.searchsorted(self._cuts, self._starts[2:]))
        left = [piece for piece in outputs if is_partial(self._terms[piece])]
        return self._lay_out(steps, moved, sorted(copies), left)

    def _lay_out(
        self,
        steps: Steps,
        moved: list[tuple[int, str]],
        copies: list[tuple[int, int]],
        left: list[int],
    ) -> StepTable:
        """Gives room in WIDE to the pieces that need it, and adds the copies in and out."""
        lengths, room = np.diff(self._cuts), np.zeros(len(self._cuts), np.int64)
        for row, role in moved:
            pieces = self._pieces[role][row]
            room[pieces] = lengths[pieces]
        offsets = np.cumsum(room) - room
        for row, role in moved:
            steps[role][row] = offsets[self._pieces[role][row].start]
            steps[f"{role}_buffer"][row] = Buffer.WIDE
        last, parts = steps["round"].max(initial=0) + 1, [steps]
        for when, piece in [*copies, *((last, piece) for piece in left)]:
            buffer = np.searchsorted(self._starts, self._cuts[piece], "right") - 1
            ends = [
                (Buffer.WIDE, offsets[piece]),
                (buffer, self._cuts[piece] - self._starts[buffer]),
            ]
            target, source = reversed(ends) if when == last else ends
            parts.append(copy := copy_step(when, lengths[piece], target[0], source[0]))
            copy["target"], copy["source"] = target[1], source[1]
        steps = np.concatenate(parts)
        steps = steps[np.argsort(steps["round"], kind="stable")]
        return StepTable(steps, self._table.scratch, int(room.sum()))
