"""mpistream bench planning"""

import argparse
import json
from typing import Any

from mpistream._tools import parsing
from mpistream._tools.cli.bench.job import add_shared_flags
from mpistream._tools.cli.bench.table import print_table

_DESCRIPTION = """\
Time to plan FAST for nodes of 8 ranks, on uniform random traffic. It needs no MPI.
  fast      stages and one rank's steps, as set_counts makes them    auto  that, and the choice
  schedule  ms.fast.schedule: checks, the exact stages, and those steps
  textbook  stages alone, with the matching restarted for each
  paper     what arXiv 2505.09764 reports, on other hardware"""


def _run(options: argparse.Namespace) -> None:
    from mpistream._tools.bench import planning

    rows = planning.measure(options.nodes, options.rounds)
    if options.json:
        print(json.dumps({"format": 1, "benchmark": "planning", "rows": list(rows)}))
        return
    print(f"{_DESCRIPTION}\nMedians of {options.rounds} interleaved rounds.\n")
    print_table(rows)


def add_parser(benchmarks: Any) -> None:
    parser = benchmarks.add_parser(
        "planning",
        help="the FAST planner",
        description=_DESCRIPTION,
        example="mpistream bench planning",
        needs_mpi=False,
    )
    parser.add_argument(
        "--nodes", type=parsing.rank_counts, default="2,4,8,12,40", help="node counts (%(default)s)"
    )
    add_shared_flags(parser)
    parser.run_alone(_run)
