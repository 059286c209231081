"""mpistream bench compression"""

import argparse
from typing import Any

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.cli.bench import job
from mpistream._tools.cli.bench.table import Rows

_SAMPLE_SECONDS = 0.02
_DESCRIPTION = """\
Time of an all-reduce of float32 with each compressor and error feedback, replayed from a graph.
  plain  mpistream with no compressor    sent_bytes  by the busiest rank, in one step
  mpi    mpi4py's Allreduce              error       of the first step, relative, on Gaussian noise
Compression pays where the link is the limit, and not in shared memory."""


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    from mpistream._tools.bench import compression

    return compression.measure(comm, options.sizes, options.rounds, _SAMPLE_SECONDS)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(
        benchmarks, "compression", "compressed all-reduces", _DESCRIPTION, _measure
    )
    parser.add_argument(
        "--sizes", type=parsing.sizes, default="4M", help="bytes of the vector (%(default)s)"
    )
