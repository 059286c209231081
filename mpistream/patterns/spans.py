"""Runs of elements in a schedule's buffers."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass

from mpistream._base.arguments import integer
from mpistream._base.errors import UsageError
from mpistream.patterns.steps import Buffer


@dataclass(frozen=True)
class Span:
    """A run of elements. It slices like an array, but a slice past either end is an error."""

    _owner: object
    _buffer: Buffer
    _start: int
    _stop: int

    def __len__(self) -> int:
        return self._stop - self._start

    def __repr__(self) -> str:
        return f"{self._buffer.name.lower()}[{self._start}:{self._stop}]"

    def __getitem__(self, part: slice) -> "Span":
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise UsageError(f"{self} takes a slice without a step, such as [2:4], not {part!r}")
        start = 0 if part.start is None else integer("a slice's start", part.start)
        stop = len(self) if part.stop is None else integer("a slice's stop", part.stop)
        begin, end = start + len(self) * (start < 0), stop + len(self) * (stop < 0)
        if not 0 <= begin <= end <= len(self):
            raise UsageError(f"[{start}:{stop}] is not within the {len(self)} elements of {self}")
        return Span(self._owner, self._buffer, self._start + begin, self._start + end)


class Coverage:
    """The immutable set of elements that some spans cover. Adding a span returns a new set."""

    def __init__(self, edges: list[tuple[Buffer, int]] | None = None) -> None:
        self._edges = edges or []  # where covered runs start and stop, in turn

    def meets(self, span: Span) -> bool:
        first = bisect_right(self._edges, (span._buffer, span._start))
        last = bisect_left(self._edges, (span._buffer, span._stop))
        return len(span) > 0 and (first % 2 == 1 or first < last)

    def __add__(self, span: Span) -> "Coverage":
        if not span:
            return self
        start, stop = (span._buffer, span._start), (span._buffer, span._stop)
        first, last = bisect_left(self._edges, start), bisect_right(self._edges, stop)
        edges = self._edges.copy()
        edges[first:last] = [start] * (first % 2 == 0) + [stop] * (last % 2 == 0)
        return Coverage(edges)
