"""Turns reductions whose targets overlap into folds, whose targets do not."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mpistream.patterns.schedule import Box, Fold, Reduce, Region, Rows


def _of_boxes(steps: Sequence[Reduce], targets: list[Box]) -> Iterator[Fold]:
    """The targets' edges cut the field into cells, and each cell is all in or all out of each."""
    cuts = [
        sorted({end for part in parts for end in (part.start, part.stop)})
        for parts in zip(*targets, strict=True)
    ]
    sources: dict[tuple[tuple[int, int], ...], list[Region]] = {}
    for step, target in zip(steps, targets, strict=True):
        origin: Any = step.source.box or [slice(0, 0)] * len(target)
        shifts = [theirs.start - ours.start for theirs, ours in zip(origin, target, strict=True)]
        inside = [
            itertools.pairwise([at for at in axis if part.start <= at <= part.stop])
            for axis, part in zip(cuts, target, strict=True)
        ]
        for cell in itertools.product(*inside):
            box = tuple(slice(a + by, b + by) for (a, b), by in zip(cell, shifts, strict=True))
            sources.setdefault(cell, []).append(Region(step.source.buffer, box))
    for cell, regions in sources.items():
        target = tuple(itertools.starmap(slice, cell))
        yield Fold(Region(steps[0].target.buffer, target), tuple(regions), steps[0].op)


def _of_rows(steps: Sequence[Reduce], targets: list[Rows]) -> Iterator[Fold]:
    """Rows that are in the same targets go together."""
    rows = np.unique(np.concatenate([target.indices for target in targets]))
    places = [np.searchsorted(rows, target.indices) for target in targets]
    groups, count = np.zeros(len(rows), np.int64), 1
    for place in places:
        split, fresh = np.unique(groups[place], return_inverse=True)
        groups[place], count = count + fresh, count + len(split)

    sources: dict[int, list[Region]] = {}
    members = {}
    for step, place in zip(steps, places, strict=True):
        assert isinstance(step.source.box, Rows)
        order = np.lexsort((place, groups[place]))
        for run in np.split(order, np.flatnonzero(np.diff(groups[place[order]])) + 1):
            group = int(groups[place[run[0]]])
            members[group] = Rows(rows[place[run]])
            source = Region(step.source.buffer, Rows(step.source.box.indices[run]))
            sources.setdefault(group, []).append(source)
    for group, regions in sources.items():
        yield Fold(Region(steps[0].target.buffer, members[group]), tuple(regions), steps[0].op)


def as_folds(steps: Sequence[Reduce]) -> Iterator[Fold]:
    """The steps have one target buffer. Each cell keeps its contributions' order."""
    targets: list[Any] = [step.target.box for step in steps]
    if not steps:
        return iter(())
    return (_of_rows if isinstance(targets[0], Rows) else _of_boxes)(steps, targets)
