"""Fits Frontier's figures to published measurements, and says how far it misses the others.

The measurements are medians of those that the authors of arXiv 2602.15356 publish in
CUP-ECS/stream-triggering-data, for fine-grained memory. They are of MPI Advance, not of mpistream.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpistream._tools.model import life
from mpistream._tools.model.system import System
from mpistream._tools.tables import Row, Rows

CREDIT = "arXiv 2602.15356 (CUP-ECS/stream-triggering-data)"

PINGPONG_BYTES = (32, 16 << 10, 128 << 10, 512 << 10, 8 << 20, 128 << 20)
PINGPONG_MICROSECONDS = {  # These are one-way times.
    "stream": (8.6, 10.1, 14.9, 32.8, 384, 5997),
    "cray-mpich": (16.5, 19.0, 27.0, 43.7, 387, 5972),
}

LIFE_SHAPE = (61440, 61440)
LIFE_RANKS = (1, 8, 64, 512, 2048, 8192)
LIFE_MICROSECONDS = {  # These are the times of one generation.
    "ready": (88004, 10812, 1427, 301, 168, 141),
    "standard": (88229, 10940, 1431, 311, 181, 174),
    "cray-mpich": (88404, 10823, 1451, 336, 215, 190),
}
# The fit uses the ready sends at both ends, and at the point nearest their geometric mean.
FITTED_RANKS = (1, 64, 8192)


def _line(x: Sequence[float], y: Sequence[float], scale: Sequence[float]) -> tuple[float, float]:
    """Returns the least-squares intercept and slope. Each error is relative to its `scale`."""
    slope, intercept = np.polyfit(x, y, 1, w=np.reciprocal(scale))
    return float(intercept), float(slope)


def _with_network(system: System, library: str) -> System:
    """A ping-pong hides the clear-to-send, which is taken to cost one more latency."""
    seconds = [time / 1e6 for time in PINGPONG_MICROSECONDS[library]]
    latency, per_byte = _line(PINGPONG_BYTES, seconds, seconds)
    costs = replace(system.costs, inter_latency=latency, inter_bandwidth=1 / per_byte)
    return replace(system, costs=replace(costs, handshake=latency))


def fitted(system: System) -> System:
    """Returns the system with fitted network latency and bandwidth, and Life rate and overhead."""
    system = _with_network(system, "stream")
    published = dict(zip(LIFE_RANKS, LIFE_MICROSECONDS["ready"], strict=True))
    seconds = [published[ranks] / 1e6 for ranks in FITTED_RANKS]
    points = [life.generation(system, LIFE_SHAPE, ranks, ready=True) for ranks in FITTED_RANKS]
    unexplained = [time - one.exchange_seconds for time, one in zip(seconds, points, strict=True)]
    overhead, per_byte = _line([one.block_bytes for one in points], unexplained, seconds)
    return replace(system, life_rate=1 / per_byte, life_overhead=overhead)


def _compared(published: float, seconds: float, is_fitted: bool) -> Row:
    times = {"published_us": float(published), "modelled_us": 1e6 * seconds}
    return times | {"error": 1e6 * seconds / published - 1, "fitted": is_fitted}


def pingpong_errors(frontier: System) -> Rows:
    for series, times in PINGPONG_MICROSECONDS.items():
        costs = _with_network(frontier, series).costs
        for size, time in zip(PINGPONG_BYTES, times, strict=True):
            seconds = costs.inter_latency + size / costs.inter_bandwidth
            yield {"series": series, "bytes": size} | _compared(time, seconds, is_fitted=True)


def life_errors(frontier: System) -> Rows:
    """Cray MPICH is modelled as standard sends, over the network that fits its own ping-pong."""
    for series, times in LIFE_MICROSECONDS.items():
        system = _with_network(frontier, series) if series == "cray-mpich" else frontier
        for ranks, time in zip(LIFE_RANKS, times, strict=True):
            seconds = life.generation(system, LIFE_SHAPE, ranks, series == "ready").seconds(system)
            is_fitted = series == "ready" and ranks in FITTED_RANKS
            yield {"series": series, "ranks": ranks} | _compared(time, seconds, is_fitted)


def held_out(rows: Sequence[Row]) -> dict[str, float]:
    errors = [row["error"] for row in rows if not row["fitted"]]
    mean = sum(map(abs, errors)) / len(errors)
    return {"points": len(errors), "mean_error": mean, "worst_error": max(errors, key=abs)}
