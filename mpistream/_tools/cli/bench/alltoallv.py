"""mpistream bench alltoallv"""

import argparse
from typing import Any

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.cli.bench import job
from mpistream._tools.cli.bench.table import Rows
from mpistream._tools.model.traffic import LOADS

_DESCRIPTION = """\
Time of an all-to-allv, with set_counts on every step. `kept` is auto without it, as MPI_Alltoallv
is given its counts. `counting` is MPI that first exchanges them, with MPI_Alltoall.
  uniform  blocks of random size     hot    one rank of each node sends 90% of its traffic
  zipf     block k has size k^-0.8   bound  the busiest node's bytes over its links (--link)
On one node, `limit` is a bare copy of the bytes that a rank receives."""


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    from mpistream._tools.bench import alltoallv

    loads = [options.load] if options.load else LOADS
    link_rate = options.link and options.link * 1e6 / 8
    return alltoallv.measure(comm, loads, options.sizes, link_rate, options.rounds)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(
        benchmarks, "alltoallv", "skewed all-to-all traffic", _DESCRIPTION, _measure
    )
    parser.add_argument(
        "--sizes", type=parsing.sizes, default="64K,16M", help="a rank's mean bytes (%(default)s)"
    )
    parser.add_argument("--load", choices=LOADS, help="only this one")
    parser.add_argument(
        "--link", type=parsing.positive, metavar="MBITS", help="each rank's link, in Mbit/s"
    )
