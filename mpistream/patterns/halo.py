"""Halo exchange with one message for each neighbour: on a grid, or from lists of rows."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from mpistream.patterns.decomposition import Decomposition, Span
from mpistream.patterns.folds import Fold, Reduction, as_folds
from mpistream.patterns.regions import Box, Region, Rows, Scratch
from mpistream.patterns.steps import Flag, Kind, RegionWriter, StepTable

Boxes = dict[int, list[Box]]
Parts = Mapping[int, Sequence[Box | Rows]]
PartsT = TypeVar("PartsT", bound=Parts, covariant=True)


class Traffic(NamedTuple, Generic[PartsT]):
    """Cells by peer, including this rank. `ghosts[r]` is in the order of r's `edges[rank]`."""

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


def _by_peer(fields: Sequence[Parts]) -> Regions:
    return {
        peer: tuple(
            Region(field, box) for field, boxes in enumerate(fields) for box in boxes.get(peer, ())
        )
        for peer in sorted(set().union(*fields))
    }


def _messages(sent: Regions, received: Regions, rank: int, ready: bool) -> RegionWriter:
    writer = RegionWriter()
    for kind, by_peer in ((Kind.SEND, sent), (Kind.RECV, received)):
        for peer, regions in by_peer.items():
            alternates = ready and peer in sent and peer in received
            if peer != rank:
                writer.message(0, kind, peer, regions, Flag.ALTERNATING * alternates)
    return writer


def gather(traffic: Sequence[Traffic[Parts]], rank: int, ready: bool) -> StepTable:
    """Fills ghost cells from their owners. `traffic` has an entry for each field."""
    ghosts, edges = map(_by_peer, zip(*traffic, strict=True))
    writer = _messages(edges, ghosts, rank, ready)
    for target, source in zip(ghosts.get(rank, ()), edges.get(rank, ()), strict=True):
        writer.copy(0, target, source)
    return writer.finish()


def _has_repeats(rows: Rows) -> bool:
    ordered = np.sort(rows.indices)
    return bool((ordered[1:] == ordered[:-1]).any())


def _reductions(target: Region, source: Region) -> Iterator[Reduction]:
    """Splits a reduction into steps, so that no step lists a target row twice."""
    if not isinstance(target.box, Rows) or not _has_repeats(target.box):
        yield target, source
        return
    rows, left = target.box.indices, np.arange(len(target.box))
    sources = source.box.indices if isinstance(source.box, Rows) else left
    while left.size:
        first = np.sort(np.unique(rows[left], return_index=True)[1])
        taken, left = left[first], np.delete(left, first)
        yield target._replace(box=Rows(rows[taken])), source._replace(box=Rows(sources[taken]))


def _packed(array: int, start: int, shape: tuple[int, ...]) -> Region:
    return Region(array, tuple(slice(0, extent) for extent in shape), shape, start)


def _write_folds(writer: RegionWriter, folds: Sequence[Fold], array: int) -> Scratch:
    """Packs folds that have equally many terms, reduces them in one step, and unpacks them."""
    terms, cells = len(folds[0].sources) + 1, sum(fold.target.cells for fold in folds)
    start = 0
    for target, sources in folds:
        for term, source in enumerate([target, *sources]):
            writer.copy(1, _packed(array, term * cells + start, target.shape), source)
        writer.copy(3, target, _packed(array, terms * cells + start, target.shape))
        start += target.cells
    result, packed = _packed(array, terms * cells, (cells,)), _packed(array, 0, (terms, cells))
    writer.copy(2, result, packed, terms=terms)
    return Scratch(target.array, len(target.shape), (terms + 1) * cells, is_numeric=True)


def scatter(
    traffic: Sequence[Traffic[Parts]], rank: int, least_folded: Sequence[float]
) -> StepTable:
    """Combines ghost cells into their owners, in rank order, so the result is deterministic.

    A cell of field f takes its contributions all at once if it has `least_folded[f]` or more.
    """
    fields = len(least_folded)
    ghosts, edges = map(_by_peer, zip(*traffic, strict=True))
    scratch: list[Scratch] = []

    def room_for(region: Region) -> Region:
        scratch.append(Scratch(region.array, len(region.shape), region.cells))
        return _packed(fields + len(scratch) - 1, 0, region.shape)

    arrivals = {
        peer: ghosts[peer] if peer == rank else tuple(map(room_for, regions))
        for peer, regions in edges.items()
    }
    writer = _messages(ghosts, arrivals, rank, ready=True)
    reductions: list[list[Reduction]] = [[] for _ in least_folded]
    for peer in edges:
        for target, source in zip(edges[peer], arrivals[peer], strict=True):
            reductions[target.array] += _reductions(target, source)
    for steps, least in zip(reductions, least_folded, strict=True):
        by_terms: dict[int, list[Fold]] = defaultdict(list)
        for fold in as_folds(steps) if least < math.inf else (Fold(a, [b]) for a, b in steps):
            if len(fold.sources) >= least:
                by_terms[len(fold.sources)].append(fold)
            else:
                writer.copy(2, fold.target, *fold.sources, reduces=True)
        for folds in by_terms.values():
            scratch.append(_write_folds(writer, folds, fields + len(scratch)))
    return writer.finish(scratch)
