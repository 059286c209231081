"""mpistream bench latency"""

import argparse
from typing import Any

import mpistream as ms
from mpistream._tools.cli.bench import job
from mpistream._tools.cli.bench.table import Rows

_DESCRIPTION = """\
The time of one step of a replayed graph on a GPU, beside an empty kernel and a copy of 1 KiB.
  N x 1 KiB   two streams of one process swap N messages
  halo        a 3-D halo exchange with faces of 1 KiB, if each of several ranks has its own GPU
  all-reduce  of 1 KiB among those ranks, also beside NCCL"""


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    from mpistream._tools.bench import gpu_latency

    return gpu_latency.measure(comm, options.rounds, 2 * job.SAMPLE_SECONDS)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(
        benchmarks, "latency", "small exchanges on GPUs", _DESCRIPTION, _measure
    )
    parser.add_argument("--device", choices=("cuda", "hip"), help="of the GPUs (%(default)s)")
    parser.set_defaults(device="cuda", gpu_legend=lambda: _DESCRIPTION)
