"""mpistream bench calls"""

import argparse
from typing import Any

import mpistream as ms
from mpistream._tools.cli.bench import job
from mpistream._tools.cli.bench.table import Rows

_DESCRIPTION = """\
Two ranks swap 8 bytes, with two starts and two waits from Python and no graph.
  enqueued      mpistream, one synchronize at the end    mpi4py  Start and Wait
  synchronized  mpistream, synchronize after each swap"""


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    from mpistream._tools.bench import calls

    return calls.measure(comm, options.rounds, 4 * job.SAMPLE_SECONDS)


def add_parser(benchmarks: Any) -> None:
    job.add_parser(
        benchmarks, "calls", "starts and waits from Python", _DESCRIPTION, _measure, ranks=2
    )
