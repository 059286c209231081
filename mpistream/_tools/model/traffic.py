"""Matrices of all-to-all traffic, for the model and the benchmark."""

import numpy as np

from mpistream.patterns.cost import Floats
from mpistream.patterns.topology import Indices, Topology

LOADS = ("uniform", "zipf", "hot")
SKEW = 0.8

_HOT_SHARE = 0.9


def _weights(load: str, topology: Topology, skew: float, seed: int) -> Floats:
    random, size = np.random.default_rng(seed), topology.size
    if load == "uniform":
        return random.random((size, size))
    if load == "zipf":
        weights = np.arange(1, size * size + 1, dtype=np.float64)
        random.shuffle(np.power(weights, -skew, out=weights))
        return weights.reshape(size, size)
    weights = np.ones((size, size))
    for members in topology.members:
        weights[members] = (1 - _HOT_SHARE) / max(1, len(members) - 1)
        weights[members[seed % len(members)]] = _HOT_SHARE
    return weights


def make_counts(
    load: str, topology: Topology, mean: float, skew: float = SKEW, seed: int = 0
) -> Indices:
    """Returns a reproducible matrix of what rank i sends to rank j. Rows average `mean` in sum."""
    weights = _weights(load, topology, skew, seed)
    scale = topology.size * mean / weights.sum()
    counts = weights.view(np.int64)  # This works in place, since 8,192 ranks take 537 MB.
    for row, shares in zip(counts, weights, strict=True):
        row[:] = shares * scale
    return counts


def rank_totals(counts: Indices, topology: Topology) -> tuple[Indices, Indices]:
    """Returns the intra-node and inter-node totals, each as [sent or received, rank]."""
    local = np.zeros((2, topology.size), np.int64)
    for members in topology.members:
        tile = counts[np.ix_(members, members)]
        local[:, members] = tile.sum(axis=1), tile.sum(axis=0)
    remote = np.stack([counts.sum(axis=1), counts.sum(axis=0)]) - local
    return local - counts.diagonal(), remote
