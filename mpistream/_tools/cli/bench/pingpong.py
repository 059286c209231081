"""mpistream bench pingpong"""

import argparse
from typing import Any

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.cli.bench import job
from mpistream._tools.cli.bench.table import Rows
from mpistream._tools.life.game import DEVICES
from mpistream._tools.life.gpu_support import mpi_knows_gpus

_DESCRIPTION = """\
One-way time of a ping-pong between two ranks, replayed from a graph.
  direct  mpistream, comm.zeros buffers    mpi_c   persistent MPI, called from C
  numpy   mpistream, ordinary arrays       mpi4py  persistent MPI, called from Python
  limit   a bare copy and a flag, on one node"""
_ON_GPUS = """\
One-way time of a ping-pong between two GPUs.
  mpistream  replayed from a graph    nccl  send and receive in the stream, where it can run
  mpi4py     synchronize the stream, then persistent MPI, which {}"""


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    if options.device != "host":
        from mpistream._tools.bench import gpu_pingpong

        return gpu_pingpong.measure(comm, options.sizes, options.rounds, job.SAMPLE_SECONDS)
    from mpistream._tools.bench import pingpong

    return pingpong.measure(comm, options.sizes, options.rounds, job.SAMPLE_SECONDS)


def _gpu_legend() -> str:
    return _ON_GPUS.format("is GPU-aware" if mpi_knows_gpus() else "needs host staging")


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(
        benchmarks, "pingpong", "latency and bandwidth", _DESCRIPTION, _measure, ranks=2
    )
    parser.set_defaults(gpu_legend=_gpu_legend)
    parser.add_argument("--device", choices=DEVICES, default="host", help="of the buffers")
    parser.add_argument(
        "--sizes",
        type=parsing.sizes,
        default="8,128,1K,16K,128K,512K,16M",
        help="message sizes in bytes (%(default)s)",
    )
