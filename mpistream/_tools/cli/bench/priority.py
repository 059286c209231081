"""mpistream bench priority"""

import argparse
from typing import Any

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.cli.bench import job
from mpistream._tools.cli.bench.table import Rows

_DESCRIPTION = """\
Round trip of 8 bytes through the proxy, while a bulk transfer is on its way to the same rank.
  idle   with no transfer
  equal  the two Comms have one priority
  low    the transfer's Comm has priority="low"
`bulk_low/equal` is what that costs the transfer."""


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    from mpistream._tools.bench import priority

    return priority.measure(comm, options.sizes, options.rounds)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(
        benchmarks,
        "priority",
        "an urgent message behind a bulk one",
        _DESCRIPTION,
        _measure,
        ranks=2,
    )
    parser.add_argument(
        "--sizes", type=parsing.sizes, default="4M", help="of the transfer, in bytes (%(default)s)"
    )
