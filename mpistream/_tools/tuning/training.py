"""Fits the classifiers, and judges them by what their choices cost on points they have not seen."""

import math
import statistics
from itertools import combinations

import numpy as np
from sklearn.svm import SVC

from mpistream._tools.tuning.timings import Table
from mpistream._tuning.model import Classifier, Contest, Floats, Range, features, kernel
from mpistream._tuning.model_file import CANDIDATES

_FOLDS = 10
_PENALTY = 30.0
_REACH = (6.0, 6.0, 8.0, 1.0)  # The distance in each feature at which the kernel falls to a half.


def fit(table: Table) -> Classifier:
    points = sorted(table)
    names = [name for name in CANDIDATES if any(name in times for times in table.values())]
    located = features(points)
    scales = ((np.ptp(located, axis=0) > 0) / _REACH).tolist()  # A constant feature is ignored.
    likeness = kernel(located, located, scales)
    logs = {
        name: np.array([math.log(table[point].get(name, math.nan)) for point in points])
        for name in names
    }
    fitted = {
        (first, second): _separate(likeness, logs[second] - logs[first])
        for first, second in combinations(names, 2)
        if not np.isnan(logs[second] - logs[first]).all()
    }
    support = np.flatnonzero(np.any([weights for _, weights in fitted.values()], axis=0))
    return Classifier(
        {name: Range.around([p for p in points if name in table[p]]) for name in names},
        scales,
        [points[index] for index in support],
        [
            Contest(*pair, bias, weights[support].tolist())
            for pair, (bias, weights) in fitted.items()
        ],
    )


def _separate(likeness: Floats, lead: Floats) -> tuple[float, Floats]:
    """Returns the bias and weights that predict where `lead` is positive. NaN means unknown.

    Each point is weighted by the size of its lead, so that a near tie is cheap to get wrong.
    """
    known = np.flatnonzero(np.abs(lead) > 0)
    wins, weights = lead[known] > 0, np.zeros(len(lead))
    if wins.all() or not wins.any():
        return (1.0 if wins.all() else -1.0), weights
    machine = SVC(C=_PENALTY, kernel="precomputed")
    machine.fit(likeness[np.ix_(known, known)], wins, sample_weight=np.abs(lead[known]))
    weights[known[machine.support_]] = machine.dual_coef_[0]
    return float(machine.intercept_[0]), weights


def held_out_slowdowns(table: Table) -> list[float]:
    """Cross-validates. For each point, returns the time of the chosen algorithm over the best."""
    points = sorted(table)
    order = np.random.default_rng(0).permutation(len(points))
    slowdowns = []
    for fold in np.array_split(order, min(_FOLDS, len(points))) if len(points) > 1 else []:
        unseen = {points[index] for index in fold}
        classifier = fit({point: table[point] for point in points if point not in unseen})
        for point in unseen:
            times = table[point]
            slowdowns.append(times[classifier.best(point, times)] / min(times.values()))
    return slowdowns


def best_single(table: Table) -> tuple[str, float] | None:
    """Returns the best fixed algorithm and its mean slowdown, which a model has to beat."""
    slowdowns: dict[str, list[float]] = {name: [] for name in CANDIDATES}
    for times in table.values():
        for name, seconds in times.items():
            slowdowns[name].append(seconds / min(times.values()))
    means = {
        name: statistics.fmean(values)
        for name, values in slowdowns.items()
        if len(values) >= 0.9 * len(table)  # A few missing timings do not disqualify it.
    }
    return min(means.items(), key=lambda item: item[1], default=None)
