"""mpistream bench collectives"""

import argparse
from typing import Any

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.cli.bench import job
from mpistream._tools.cli.bench.table import Rows
from mpistream._tuning.model_file import CANDIDATES

_DESCRIPTION = """\
Time of a collective of float32, replayed from a graph. `bytes` is the whole vector.
  zeros  mpistream, comm.zeros buffers    mpi   the faster of mpi4py's blocking and persistent calls
  numpy  mpistream, ordinary arrays       gloo  torch.distributed, if installed, on one host
  limit  a rank's own copying and adding, with no messages
The algorithm and bus bandwidths are those of `zeros`, as nccl-tests defines them."""


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    from mpistream._tools.bench import collectives

    what = options.collectives, options.sizes, options.algorithm, options.gloo
    return collectives.measure(comm, *what, options.rounds, job.SAMPLE_SECONDS)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(
        benchmarks, "collectives", "all-reduce and the rest", _DESCRIPTION, _measure
    )
    add = parser.add_argument
    add(
        "--collectives",
        type=parsing.collectives,
        default="allreduce,reduce_scatter,allgather",
        help="of these, bcast and barrier (%(default)s)",
    )
    add(
        "--sizes",
        type=parsing.sizes,
        default="8,1K,16K,128K,1M,8M,32M",
        help="bytes of the whole vector (%(default)s)",
    )
    add(
        "--algorithm",
        choices=("auto", *CANDIDATES),
        default="auto",
        metavar="NAME",
        help="%(choices)s (%(default)s)",
    )
    add("--no-gloo", dest="gloo", action="store_false", help="leave Gloo out")
