"""mpistream bench halo"""

import argparse
from typing import Any

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.cli.bench import job
from mpistream._tools.cli.bench.table import Rows

_DESCRIPTION = """\
Time of a periodic 3-D halo exchange with corners, of three float64 fields.
  mpistream  one request, replayed from a graph
  subarray   persistent mpi4py with subarray datatypes, an axis at a time
  packed     the same with NumPy packing; `better` is the faster of these two
  limit      a bare copy of as many bytes as the ghost cells have, in one run"""


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    from mpistream._tools.bench import halo

    return halo.measure(comm, options.sizes, options.rounds, 2 * job.SAMPLE_SECONDS)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "halo", "a 3-D halo exchange", _DESCRIPTION, _measure)
    parser.add_argument(
        "--sizes", type=parsing.sizes, default="32,128", help="a rank's cells a side (%(default)s)"
    )
