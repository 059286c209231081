"""The builder of a user's schedule. Each call refuses the errors that one rank can detect."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpistream._base.arguments import integer
from mpistream._base.errors import UsageError
from mpistream.patterns.spans import Coverage, Span
from mpistream.patterns.steps import STEP, Buffer, Flag, Kind, StepTable

Spans = Span | Sequence[Span]
_Operands = tuple[Span | None, Span | None, Span | None]  # a row's target, source and `with`
_MOST_ELEMENTS = 1 << 48


class Schedule:
    """One rank's part in a collective, as rounds of steps.

    A round begins when the one before it has ended. Its steps run in any order, so none may write
    what another reads or writes. `input` and `output` are the lengths, in elements, of the arrays
    that `Comm.schedule_init` will be given. The attributes of those names are spans over them.
    """

    __module__ = "mpistream.schedules"

    def __init__(self, rank: int, size: int, *, input: int = 0, output: int = 0) -> None:
        self.size = integer("size", size, 1, 2**31 - 1)
        self.rank = integer("rank", rank, 0, self.size - 1)
        self.input = Span(self, Buffer.INPUT, 0, integer("input", input, 0, _MOST_ELEMENTS))
        self.output = Span(self, Buffer.OUTPUT, 0, integer("output", output, 0, _MOST_ELEMENTS))
        self._lengths = (len(self.input), len(self.output))
        self._rows: list[tuple[int, ...]] = []
        self._scratch, self._round = 0, -1
        self.next_round()

    def __repr__(self) -> str:
        return f"<Schedule of rank {self.rank} of {self.size}>"

    def scratch(self, length: int) -> Span:
        """A span of private memory, with the dtype of the output."""
        start = self._scratch
        self._scratch += integer("length", length, 0, _MOST_ELEMENTS - start)
        return Span(self, Buffer.SCRATCH, start, self._scratch)

    def next_round(self) -> None:
        """Later steps wait until this rank's earlier ones have ended."""
        self._round += 1
        self._read, self._written = Coverage(), Coverage()
        self._pipes: set[tuple[Kind, int]] = set()

    def send(self, data: Spans, dest: int, *, piped: bool = False) -> None:
        """Sends a span, or several as one message. It pairs with `dest`'s next receive from here.

        The piped messages to one rank share a channel, at most one in a round. Both ends say so.
        """
        rows = [(None, span, None) for span in self._spans("data", data)]
        self._message(Kind.SEND, integer("dest", dest, 0, self.size - 1), rows, piped)

    def recv(
        self, target: Spans, source: int, *, combine: Spans | None = None, piped: bool = False
    ) -> None:
        """target = the message, or op(combine, the message). `combine` may be `target` itself."""
        targets = self._spans("target", target)
        others = [None] * len(targets) if combine is None else self._spans("combine", combine)
        if len(others) != len(targets):
            raise UsageError(f"target has {len(targets)} spans, but combine has {len(others)}")
        rows = [(span, None, other) for span, other in zip(targets, others, strict=True)]
        self._message(Kind.RECV, integer("source", source, 0, self.size - 1), rows, piped)

    def copy(self, target: Span, source: Span, *, combine: Span | None = None) -> None:
        """target = source, or op(combine, source). Either may be `target` itself."""
        other = None if combine is None else self._span("combine", combine)
        row = (self._span("target", target), self._span("source", source), other)
        self._claim([row])
        if target:
            self._append(Kind.COPY, 0, 0, row)

    def _table(self) -> StepTable:
        return StepTable(np.array(self._rows, STEP), self._scratch)

    def _span(self, name: str, span: Any) -> Span:
        if not isinstance(span, Span) or span._owner is not self:
            what = "another schedule's" if isinstance(span, Span) else f"a {type(span).__name__}"
            raise UsageError(
                f"{name} must be part of this schedule's input, output or scratch, not {what}"
            )
        return span

    def _spans(self, name: str, spans: Spans) -> list[Span]:
        several = spans if isinstance(spans, list | tuple) else [spans]
        return [self._span(name, span) for span in several] or [self.output[:0]]

    def _message(self, kind: Kind, peer: int, rows: Sequence[_Operands], piped: bool) -> None:
        filled = [row for row in rows if row[0] or row[1]]
        flags = Flag.PIPED if piped and filled else 0
        if flags and (kind, peer) in self._pipes:
            raise self._error(f"a pipe takes one message in a round, and rank {peer}'s has had it")
        self._claim(rows)
        if flags:
            self._pipes.add((kind, peer))
        for nth, row in enumerate(filled or [(None, None, None)]):
            self._append(kind, peer, flags | (Flag.JOINS if nth else 0), row)

    def _claim(self, rows: Sequence[_Operands]) -> None:
        """Notes what the rows read and write, or raises and notes nothing."""
        read, written = self._read, self._written
        for target, *operands in rows:
            for operand in operands:
                if operand is None or operand == target:
                    continue
                if target is not None and len(operand) != len(target):
                    raise self._error(f"{target} and {operand} differ in length")
                if written.meets(operand):
                    raise self._race(f"reads {operand}, where another writes")
                if target and (Coverage() + operand).meets(target):
                    raise self._error(f"{target} overlaps {operand}, from which it is made")
                read += operand
            if target:
                if target._buffer == Buffer.INPUT:
                    raise self._error(f"{target} cannot be written: the input may only be read")
                if written.meets(target) or read.meets(target):
                    verb = "writes" if written.meets(target) else "reads"
                    raise self._race(f"writes {target}, where another {verb}")
                written += target
        self._read, self._written = read, written

    def _append(self, kind: Kind, peer: int, flags: int, row: _Operands) -> None:
        count = len(row[0] or row[1] or ())
        offsets = [span._start if span else 0 for span in row]
        buffers = [span._buffer if span else Buffer.NONE for span in row]
        self._rows.append((count, *offsets, self._round, peer, 0, kind, flags, *buffers, 0))

    def _race(self, what: str) -> UsageError:
        return self._error(f"this step {what} in the same round; call next_round() between them")

    def _error(self, what: str) -> UsageError:
        return UsageError(f"rank {self.rank}, round {self._round}: {what}")
