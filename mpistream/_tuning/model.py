"""Predicts the fastest algorithm, from a support vector machine for each pair of algorithms.

Every rank must reach the same answer, whatever its CPU. So this module avoids exp, log and BLAS,
and uses only operations whose rounding IEEE 754 fixes, and exactly rounded sums.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]

DEVICES = ("host", "gpu")


class Subject(NamedTuple):
    device: str
    collective: str


class Point(NamedTuple):
    ranks: int
    nodes: int
    bytes: int  # The size of the whole vector.

    @property
    def coordinates(self) -> tuple[int, ...]:
        """Adds the ranks per node, since 64 nodes of 8 ranks say little about 64 nodes of 1."""
        return (*self, -(-self.ranks // self.nodes))


class Range(NamedTuple):
    least: Sequence[int]
    most: Sequence[int]

    @classmethod
    def around(cls, points: Collection[Point]) -> "Range":
        axes = list(zip(*(point.coordinates for point in points), strict=True))
        return cls([min(axis) for axis in axes], [max(axis) for axis in axes])

    def holds(self, point: Point) -> bool:
        axes = zip(self.least, point.coordinates, self.most, strict=True)
        return all(least <= value <= most for least, value, most in axes)


class Contest(NamedTuple):
    """`first` beats `second` where the bias and the weighted kernels add up to zero or more."""

    first: str
    second: str
    bias: float
    weights: Sequence[float]  # There is one for each support vector.


def features(points: Sequence[Point]) -> Floats:
    """Returns log2 of the ranks, nodes and bytes, and whether the ranks are not a power of two."""
    whole = np.array(points, np.int64).reshape(-1, 3)
    fractions, exponents = np.frexp(np.maximum(whole, 1).astype(np.float64))
    octaves = exponents + 2 * fractions - 2  # This is log2, interpolated linearly.
    return np.column_stack([octaves, whole[:, 0] & (whole[:, 0] - 1) != 0])


def kernel(left: Floats, right: Floats, scales: Sequence[float]) -> Floats:
    """Returns 1 / (1 + distance squared), which is positive definite like the Gaussian kernel."""
    denominator = np.ones((len(left), len(right)))
    for axis, scale in enumerate(scales):
        distance = (left[:, axis, None] - right[:, axis]) * scale
        denominator += distance * distance
    return 1 / denominator


@dataclass(frozen=True)
class Classifier:
    ranges: Mapping[str, Range]  # Where each algorithm was timed.
    scales: Sequence[float]  # A factor for each feature.
    points: Sequence[Point]  # The support vectors.
    contests: Sequence[Contest]

    def choose(self, point: Point, allowed: Collection[str]) -> str | None:
        """Returns None unless two allowed algorithms were compared in a range around the point."""
        timed = [name for name in allowed if name in self.ranges and self.ranges[name].holds(point)]
        is_contested = any(one.first in timed and one.second in timed for one in self.contests)
        return self.best(point, timed) if is_contested else None

    def best(self, point: Point, candidates: Collection[str]) -> str:
        """Returns the candidate whose smallest margin is largest. The first wins a tie."""
        likeness = kernel(features([point]), self._features, self.scales)[0]
        margins: dict[str, list[float]] = {name: [] for name in candidates}
        for first, second, bias, weights in self.contests:
            if first in margins and second in margins:
                margin = math.fsum([bias, *(likeness * weights).tolist()])
                margins[first].append(margin)
                margins[second].append(-margin)
        return max(margins, key=lambda name: min(margins[name], default=-math.inf))

    @cached_property
    def _features(self) -> Floats:
        return features(self.points)


Model = Mapping[Subject, Classifier]
