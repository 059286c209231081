"""The time to plan FAST, beside a textbook decomposition from the same library and compiler."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mpistream import Error, UsageError, fast
from mpistream._base.native import lib
from mpistream.patterns import alltoall, cost
from mpistream.patterns.topology import Topology

RANKS_PER_NODE = 8
MOST_NODES = 128  # the textbook's time grows with the fifth power

_PAPER_MICROSECONDS = {2: "3.1", 4: "25", 8: "221", 12: "805", 40: "77000"}  # arXiv 2505.09764
_LARGEST_BLOCK = 1 << 20


def _microseconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return 1e6 * (time.perf_counter() - began)


def _sample(nodes: int, seed: int) -> dict[str, float]:
    size = nodes * RANKS_PER_NODE
    counts = np.random.default_rng(seed).integers(_LARGEST_BLOCK, size=(size, size))
    planner = alltoall.Planner(Topology.in_runs(size, RANKS_PER_NODE), seed % size)
    traffic = planner.traffic(counts, stride=size, unit=1)
    step_bytes = planner.step_bytes(size * _LARGEST_BLOCK)
    costs = alltoall.Costs.of(cost.GPU, planner.topology)
    plans, textbooks = [], []
    times = {
        "fast_us": _microseconds(lambda: planner.plan(traffic, "fast", step_bytes, None)),
        "auto_us": _microseconds(lambda: planner.plan(traffic, "auto", step_bytes, costs)),
        "schedule_us": _microseconds(
            lambda: plans.append(fast.schedule(counts, RANKS_PER_NODE, planner.rank))
        ),
        "textbook_us": _microseconds(
            lambda: textbooks.append(planner.stages(traffic, lib.ms_fast_decompose_by_textbook))
        ),
    }
    ours, theirs = plans[0].stage_bytes, textbooks[0].bytes
    if ours.sum() != theirs.sum():
        raise Error(f"the two decompositions add up to {ours.sum()} and {theirs.sum()} bytes")
    return times | {
        "textbook/fast": times["textbook_us"] / times["fast_us"],
        "textbook/schedule": times["textbook_us"] / times["schedule_us"],
        "stages": len(ours),
        "textbook_stages": len(theirs),
    }


def measure(node_counts: Sequence[int], rounds: int) -> Iterator[dict[str, float | str]]:
    """Each round has a new matrix, as each step of a program would."""
    if max(node_counts) > MOST_NODES:
        raise UsageError(f"the textbook method is too slow for more than {MOST_NODES} nodes")
    for nodes in node_counts:
        samples = [_sample(nodes, seed) for seed in range(rounds)]
        row: dict[str, float | str] = {"nodes": nodes}
        row |= {name: statistics.median_low(one[name] for one in samples) for name in samples[0]}
        yield row | {"paper_us": _PAPER_MICROSECONDS.get(nodes, "-")}
