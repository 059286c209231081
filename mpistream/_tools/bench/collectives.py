"""The collectives, beside the loaded MPI's and Gloo's."""

import argparse
from contextlib import ExitStack
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import collectives_gloo as gloo
from mpistream._tools.bench.support import job
from mpistream._tools.bench.support.collectives_case import Buffers, Case, Contender, race, replayed
from mpistream._tools.bench.support.limits import beside_bare_work
from mpistream._tools.bench.support.timing import repeating
from mpistream._tools.tables import Row, Rows
from mpistream._tuning.model_file import CANDIDATES

_LEGEND = """\
Time of a collective of float32, replayed from a graph. `bytes` is the whole vector.
  zeros  mpistream, comm.zeros buffers    mpi   the faster of mpi4py's blocking and persistent calls
  numpy  mpistream, ordinary arrays       gloo  torch.distributed, if installed, on one host
  limit  a rank's own copying and adding, with no messages
The algorithm and bus bandwidths are those of `zeros`, as nccl-tests defines them."""
_SAMPLE_SECONDS = 0.01
_MPI_NAMES = {"reduce_scatter": "Reduce_scatter_block"}


def _baselines(comm: ms.Comm, case: Case, pair: Buffers, stack: ExitStack) -> dict[str, Contender]:
    from mpistream._runtime.mpi import MPI

    name = _MPI_NAMES.get(case.collective, case.collective.title())
    arguments = [[buffer, MPI.FLOAT] for buffer in case.arguments(*pair)]
    blocking = {"blocking": Contender(*pair, repeating(getattr(comm.mpi, name), *arguments))}
    try:
        request = getattr(comm.mpi, f"{name}_init")(*arguments)
    except NotImplementedError:  # Persistent collectives came with MPI 4.
        return blocking
    stack.callback(request.Free)
    start, wait = request.Start, request.Wait

    def run(times: int) -> None:
        for _ in range(times):
            start()
            wait()

    return blocking | {"persistent": Contender(*pair, run)}


def _row(comm: ms.Comm, case: Case, algorithm: str, with_gloo: bool, rounds: int) -> Row:
    with ExitStack() as stack:
        queue = stack.enter_context(ms.Queue())
        direct, chosen = replayed(comm, queue, case, algorithm, case.buffers(comm.zeros), stack)
        # The other contenders share these arrays, so that placement in memory favours none.
        ordinary = case.buffers(np.zeros)
        ours = {
            "zeros": direct,
            "numpy": replayed(comm, queue, case, algorithm, ordinary, stack)[0],
        }
        theirs = _baselines(comm, case, ordinary, stack)
        timings = race(comm, case, ours | theirs, rounds, _SAMPLE_SECONDS)

        faster = min(theirs, key=timings.microseconds)
        bandwidth = case.bytes / timings.microseconds("zeros") / 1e3
        row: Row = {"collective": case.collective, "bytes": case.bytes}
        row |= timings.times(ours) | {"mpi_us": timings.microseconds(faster)}
        row |= {f"{name}/mpi": timings.ratio(name, faster) for name in ours}
        summed = case.length // comm.size if "reduce" in case.collective else 0
        copied = 0 if case.collective == "reduce_scatter" else case.length - summed
        if comm._open_context().topology.nodes == 1:  # Between nodes, the link is the limit.
            row |= beside_bare_work(
                comm, ("zeros", direct.run), rounds, _SAMPLE_SECONDS, copied=copied, summed=summed
            )
        row |= {"algbw_GB/s": bandwidth, "busbw_GB/s": bandwidth * case.bus_factor}
        if with_gloo:
            with gloo.contender(comm, case) as rival:  # Gloo's threads end with this block.
                contenders = {"zeros": direct, "gloo": rival}
                timings = race(comm, case, contenders, rounds, _SAMPLE_SECONDS)
            row |= timings.times(["gloo"]) | timings.ratios("zeros/gloo")
        return row | {"algorithm": chosen}


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    with_gloo = options.gloo and gloo.can_run(comm)
    cases = (Case.near(one, comm.size, n) for one in options.collectives for n in options.sizes)
    for case in dict.fromkeys(cases):
        yield _row(comm, case, options.algorithm, with_gloo, options.rounds)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "collectives", "all-reduce and the rest", _LEGEND, _measure)
    usual = "allreduce,reduce_scatter,allgather"
    parser.option("--collectives", parsing.collectives, usual, "of these, bcast and barrier")
    parser.option("--sizes", parsing.sizes, "8,1K,16K,128K,1M,8M,32M", "bytes of the whole vector")
    parser.option("--algorithm", ("auto", *CANDIDATES), "auto", "%(choices)s", metavar="NAME")
    parser.add_argument("--no-gloo", dest="gloo", action="store_false", help="leave Gloo out")
