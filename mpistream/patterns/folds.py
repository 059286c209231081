"""Groups reductions whose targets overlap into folds, whose targets do not."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpistream.patterns.regions import Box, Region, Rows

Reduction = tuple[Region, Region]  # target = op(target, source)


class Fold(NamedTuple):
    """A reduction of several sources into one target, all at once and in order."""

    target: Region
    sources: list[Region]


def _of_boxes(steps: Sequence[Reduction], targets: list[Box]) -> Iterator[Fold]:
    """Cuts the field at the targets' edges, so each piece is inside or outside each target."""
    cuts = [
        sorted({end for part in parts for end in (part.start, part.stop)})
        for parts in zip(*targets, strict=True)
    ]
    sources: dict[tuple[tuple[int, int], ...], list[Region]] = {}
    for (_, source), target in zip(steps, targets, strict=True):
        origin: Any = source.box
        shifts = [theirs.start - ours.start for theirs, ours in zip(origin, target, strict=True)]
        inside = [
            itertools.pairwise([at for at in axis if part.start <= at <= part.stop])
            for axis, part in zip(cuts, target, strict=True)
        ]
        for piece in itertools.product(*inside):
            box = tuple(slice(a + by, b + by) for (a, b), by in zip(piece, shifts, strict=True))
            sources.setdefault(piece, []).append(source._replace(box=box))
    for piece, regions in sources.items():
        yield Fold(steps[0][0]._replace(box=tuple(itertools.starmap(slice, piece))), regions)


def _of_rows(steps: Sequence[Reduction], targets: list[Rows]) -> Iterator[Fold]:
    """Makes one fold for each group of rows that belong to the same set of targets."""
    rows = np.unique(np.concatenate([target.indices for target in targets]))
    places = [np.searchsorted(rows, target.indices) for target in targets]
    groups, count = np.zeros(len(rows), np.int64), 1
    for place in places:
        split, fresh = np.unique(groups[place], return_inverse=True)
        groups[place], count = count + fresh, count + len(split)

    folds: dict[int, Fold] = {}
    for (target, source), place in zip(steps, places, strict=True):
        listed = source.box.indices if isinstance(source.box, Rows) else np.arange(len(place))
        order = np.lexsort((place, groups[place]))
        for run in np.split(order, np.flatnonzero(np.diff(groups[place[order]])) + 1):
            fold = Fold(target._replace(box=Rows(rows[place[run]])), [])
            fold = folds.setdefault(int(groups[place[run[0]]]), fold)
            fold.sources.append(source._replace(box=Rows(listed[run])))
    yield from folds.values()


def as_folds(steps: Sequence[Reduction]) -> Iterator[Fold]:
    """The steps must share one target array. Each cell keeps the order of its contributions."""
    targets: list[Any] = [target.box for target, _ in steps]
    if not steps:
        return iter(())
    return (_of_rows if isinstance(targets[0], Rows) else _of_boxes)(steps, targets)
