"""mpistream bench life"""

import argparse
from typing import Any

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.cli.bench import job
from mpistream._tools.cli.bench.table import Rows
from mpistream._tools.life.game import DTYPES

_DESCRIPTION = """\
Time of a generation of Life with each --comm mode. The speed-up is mpi over ready.
The limit is the kernel alone."""


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    from mpistream._tools.bench import life

    return life.measure(comm, options.sizes, options.dtype, options.rounds, 2 * job.SAMPLE_SECONDS)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "life", "the Game of Life", _DESCRIPTION, _measure)
    parser.add_argument(
        "--sizes", type=parsing.sizes, default="64,256,4096", help="cells a side (%(default)s)"
    )
    parser.add_argument("--dtype", choices=DTYPES, default="uint8", help="of a cell")
