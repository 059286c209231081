"""Halo exchange with one message for each neighbour: on a grid, or from lists of rows."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from mpistream.patterns.decomposition import Decomposition, Span
from mpistream.patterns.folds import as_folds
from mpistream.patterns.schedule import (
    Box,
    Copy,
    Mode,
    Recv,
    Reduce,
    Region,
    Rows,
    Schedule,
    Send,
    Step,
)

Boxes = dict[int, list[Box]]
Parts = Mapping[int, Sequence[Box | Rows]]
PartsT = TypeVar("PartsT", bound=Parts, covariant=True)


class Traffic(NamedTuple, Generic[PartsT]):
    """By rank, this one included. A rank's `ghosts[r]` and r's `edges[rank]` are in one order."""

    ghosts: PartsT  # ghost cells that mirror that rank's cells
    edges: PartsT  # own cells that that rank mirrors


def _ghost_boxes(spans: Iterable[list[Span]], corners: bool) -> Iterator[tuple[Span, ...]]:
    for box in itertools.product(*spans):
        ghost_axes = sum(span.is_ghost for span in box)
        if ghost_axes == 1 or (corners and ghost_axes > 1):
            yield box


def traffic(decomposition: Decomposition, rank: int, corners: bool) -> Traffic[Boxes]:
    places = list(zip(decomposition.axes, decomposition.coords(rank), strict=True))
    ghosts: Boxes = defaultdict(list)
    for box in _ghost_boxes((axis.spans(coord) for axis, coord in places), corners):
        owner = decomposition.rank([span.owner for span in box])
        ghosts[owner].append(tuple(span.local for span in box))

    edges: Boxes = defaultdict(list)
    for reader in itertools.product(*(axis.readers(coord) for axis, coord in places)):
        ours = (
            [span for span in axis.spans(theirs) if span.owner == coord]
            for (axis, coord), theirs in zip(places, reader, strict=True)
        )
        for box in _ghost_boxes(ours, corners):
            edges[decomposition.rank(reader)].append(tuple(span.at_owner for span in box))
    return Traffic(dict(ghosts), dict(edges))


Regions = dict[int, tuple[Region, ...]]


def _in_every_field(boxes: Parts, fields: int) -> Regions:
    return {
        peer: tuple(Region(field, box) for field in range(fields) for box in boxes[peer])
        for peer in sorted(boxes)
    }


def _messages(sent: Regions, received: Regions, rank: int, ready: bool) -> list[Send | Recv]:
    def mode(peer: int) -> Mode:
        is_mutual = peer in sent and peer in received
        return Mode.ALTERNATING if ready and is_mutual else Mode.STANDARD

    return [
        kind(peer, regions, mode(peer))
        for kind, by_peer in ((Send, sent), (Recv, received))
        for peer, regions in by_peer.items()
        if peer != rank
    ]


def gather(traffic: Traffic[Parts], rank: int, fields: int, ready: bool) -> Schedule:
    """Fills ghost cells from their owners."""
    ghosts, edges = (_in_every_field(boxes, fields) for boxes in traffic)
    wraps = map(Copy, ghosts.get(rank, ()), edges.get(rank, ()))
    return Schedule(rounds=((*_messages(edges, ghosts, rank, ready), *wraps),))


def _reductions(target: Region, source: Region, op: str) -> Iterator[Reduce]:
    """A row that is listed several times takes its contributions in as many steps."""
    if not isinstance(target.box, Rows):
        yield Reduce(target, source, op)
        return
    rows, left = target.box.indices, np.arange(len(target.box))
    sources = source.box.indices if isinstance(source.box, Rows) else left
    while left.size:
        first = np.sort(np.unique(rows[left], return_index=True)[1])
        taken, left = left[first], np.delete(left, first)
        yield Reduce(
            Region(target.buffer, Rows(rows[taken])),
            Region(source.buffer, Rows(sources[taken])),
            op,
        )


def scatter(
    traffic: Traffic[Parts], rank: int, fields: int, op: str, folded: Mapping[int, int] = {}
) -> Schedule:
    """Combines ghost cells into their owners, in rank order, so the result is deterministic.

    A cell of field f takes all its contributions at once if it has `folded[f]` or more.
    """
    ghosts, edges = (_in_every_field(boxes, fields) for boxes in traffic)
    scratch: list[Region] = []
    arrivals: Regions = {}
    for peer, regions in edges.items():
        if peer == rank:
            arrivals[peer] = ghosts[peer]
        else:
            first = fields + len(scratch)
            arrivals[peer] = tuple(Region(first + index) for index in range(len(regions)))
            scratch += regions
    reductions = tuple(
        reduction
        for peer in edges
        for target, source in zip(edges[peer], arrivals[peer], strict=True)
        for reduction in _reductions(target, source, op)
    )
    steps: list[Step] = [step for step in reductions if step.target.buffer not in folded]
    for field, least in folded.items():
        for fold in as_folds([step for step in reductions if step.target.buffer == field]):
            is_folded = len(fold.sources) >= least
            steps.append(fold if is_folded else Reduce(fold.target, fold.sources[0], op))
    messages = tuple(_messages(ghosts, arrivals, rank, ready=True))
    return Schedule(rounds=(messages, tuple(steps)), scratch=tuple(scratch))
