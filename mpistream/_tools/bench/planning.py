"""The time to plan FAST, beside a textbook decomposition from the same library and compiler."""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpistream import Error, UsageError, fast
from mpistream._base.native import lib
from mpistream._tools import parsing
from mpistream._tools.bench.support import job
from mpistream._tools.tables import Row, Rows, print_table
from mpistream.patterns import alltoall, cost
from mpistream.patterns.topology import Topology

_LEGEND = """\
Time to plan FAST for nodes of 8 ranks, on uniform random traffic. It needs no MPI.
  fast      stages and one rank's steps, as set_counts makes them    auto  that, and the choice
  schedule  ms.fast.schedule: checks, the exact stages, and those steps
  textbook  stages alone, with the matching restarted for each
  pass      NumPy's sum of the matrix, which reads it once
  paper     what arXiv 2505.09764 reports, on other hardware"""
_RANKS_PER_NODE = 8
_MOST_NODES = 128  # The textbook method's time grows with the fifth power of the nodes.
_PAPER_MICROSECONDS = {2: "3.1", 4: "25", 8: "221", 12: "805", 40: "77000"}  # arXiv 2505.09764
_LARGEST_BLOCK = 1 << 20


def _microseconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return 1e6 * (time.perf_counter() - began)


def _sample(nodes: int, seed: int) -> dict[str, float]:
    size = nodes * _RANKS_PER_NODE
    counts = np.random.default_rng(seed).integers(_LARGEST_BLOCK, size=(size, size))
    planner = alltoall.Planner(Topology.in_runs(size, _RANKS_PER_NODE), seed % size)
    traffic = planner.traffic(counts, stride=size, unit=1)
    step_bytes = planner.step_bytes(size * _LARGEST_BLOCK)
    costs = alltoall.Costs.of(cost.GPU, planner.topology)
    plans, textbooks = [], []
    times = {
        "pass_us": _microseconds(counts.sum),
        "fast_us": _microseconds(lambda: planner.plan(traffic, "fast", step_bytes, None)),
        "auto_us": _microseconds(lambda: planner.plan(traffic, "auto", step_bytes, costs)),
        "schedule_us": _microseconds(
            lambda: plans.append(fast.schedule(counts, _RANKS_PER_NODE, planner.rank))
        ),
        "textbook_us": _microseconds(
            lambda: textbooks.append(planner.stages(traffic, lib.ms_fast_decompose_by_textbook))
        ),
    }
    ours, theirs = plans[0].stage_bytes, textbooks[0].bytes
    if ours.sum() != theirs.sum():
        raise Error(f"the two decompositions add up to {ours.sum()} and {theirs.sum()} bytes")
    return times | {
        "fast/pass": times["fast_us"] / times["pass_us"],
        "auto/pass": times["auto_us"] / times["pass_us"],
        "textbook/fast": times["textbook_us"] / times["fast_us"],
        "textbook/schedule": times["textbook_us"] / times["schedule_us"],
        "stages": len(ours),
        "textbook_stages": len(theirs),
    }


def _measure(node_counts: Sequence[int], rounds: int) -> Rows:
    """Each round has a new matrix, as each step of a program would."""
    if max(node_counts) > _MOST_NODES:
        raise UsageError(f"the textbook method is too slow for more than {_MOST_NODES} nodes")
    for nodes in node_counts:
        samples = [_sample(nodes, seed) for seed in range(rounds)]
        row: Row = {"nodes": nodes}
        row |= {name: statistics.median_low(one[name] for one in samples) for name in samples[0]}
        yield row | {"paper_us": _PAPER_MICROSECONDS.get(nodes, "-")}


def _run(options: argparse.Namespace) -> None:
    rows = _measure(options.nodes, options.rounds)
    if options.json:
        print(json.dumps({"format": 1, "benchmark": "planning", "rows": list(rows)}))
        return
    print(f"{_LEGEND}\nMedians of {options.rounds} interleaved rounds.\n")
    print_table(rows)


def add_parser(benchmarks: Any) -> None:
    parser = benchmarks.add_parser(
        "planning",
        help="the FAST planner",
        description=_LEGEND,
        example="mpistream bench planning",
        needs_mpi=False,
    )
    parser.option("--nodes", parsing.rank_counts, "2,4,8,12,40", "node counts")
    job.add_shared_flags(parser)
    parser.run_alone(_run)
