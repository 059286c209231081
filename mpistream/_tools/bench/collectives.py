"""The collectives, beside the loaded MPI's and Gloo's."""

import argparse
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import collectives_gloo as gloo
from mpistream._tools.bench.support import compiled, job, limits
from mpistream._tools.bench.support.collectives_case import Buffers, Case
from mpistream._tools.bench.support.racing import Entry, race
from mpistream._tools.bench.support.timing import replaying
from mpistream._tools.tables import Row, Rows
from mpistream.patterns.collectives import ALGORITHMS

_LEGEND = """\
Time of a step that rewrites its input and runs a collective of float32. `bytes` is the vector.
  zeros  mpistream, comm.zeros buffers    mpi     the faster of blocking and persistent MPI, from C
  numpy  mpistream, ordinary arrays       mpi4py  blocking MPI, from Python
  limit  a rank's own copying and adding  gloo    torch.distributed, if installed, on one host
mpistream replays a graph. The bandwidths are those of `zeros`, as nccl-tests defines them."""
_SAMPLE_SECONDS = 0.01
_MPI_NAMES = {"reduce_scatter": "Reduce_scatter_block"}


class _Step:
    """Copies `source` into the send buffer, and then runs the collective."""

    def __init__(self, comm: ms.Comm, case: Case, pair: Buffers, stack: ExitStack) -> None:
        self._comm, self._case, self._pair, self._stack = comm, case, pair, stack
        self._source = np.zeros_like(pair[0])
        self._copies = [(pair[0], self._source)] if case.has_input(comm.rank) else []
        self.rewriting = [compiled.copy(*arrays) for arrays in self._copies]
        self._entry = partial(case.entry, comm.rank, self._source, pair[1])
        self._name = _MPI_NAMES.get(case.collective, case.collective.title())

    def streamed(self, queue: ms.Queue, algorithm: str) -> Entry:
        from mpistream._tools.bench.support.copies import copy

        request = self._stack.enter_context(self._case.request(self._comm, self._pair, algorithm))
        self.algorithm = request.algorithm
        return self._entry(replaying(queue, request, *((copy, *two) for two in self._copies)))

    def blocking(self) -> Entry:
        from mpistream._runtime.mpi import MPI

        send, recv = self._pair
        arguments = {
            "barrier": (),
            "bcast": (send, send.size, MPI.FLOAT, 0),
            "allgather": (send, send.size, MPI.FLOAT, recv, send.size, MPI.FLOAT),
        }.get(self._case.collective, (send, recv, recv.size, MPI.FLOAT, MPI.SUM))
        call = compiled.mpi(self._name, *arguments, self._comm.mpi)
        return self._entry(compiled.loop(*self.rewriting, call))

    def persistent(self) -> Entry:
        from mpistream._runtime.mpi import MPI

        # In 2021.19, that call alone gives stale blocks, and then a segmentation fault.
        if self._case.collective == "allgather" and MPI.get_vendor()[0] == "Intel MPI":
            raise NotImplementedError("Intel MPI's MPI_Allgather_init is faulty")
        request = getattr(self._comm.mpi, f"{self._name}_init")(*self._typed())
        self._stack.callback(request.Free)
        calls = *self.rewriting, compiled.start(request), compiled.wait(request)
        return self._entry(compiled.loop(*calls))

    def mpi4py(self) -> Entry:
        call, arguments = getattr(self._comm.mpi, self._name), self._typed()

        def run(times: int) -> None:
            for _ in range(times):
                for send, source in self._copies:
                    send[...] = source
                call(*arguments)

        return self._entry(run)

    def _typed(self) -> list[Any]:
        from mpistream._runtime.mpi import MPI

        return [[buffer, MPI.FLOAT] for buffer in self._case.arguments(*self._pair)]


def _row(comm: ms.Comm, case: Case, algorithm: str, with_gloo: bool, rounds: int) -> Row:
    with ExitStack() as stack:
        queue = stack.enter_context(ms.Queue())
        shared, plain = (
            _Step(comm, case, case.buffers(make), stack) for make in (comm.zeros, np.zeros)
        )
        ours = {
            "zeros": shared.streamed(queue, algorithm),
            "numpy": plain.streamed(queue, algorithm),
        }
        if comm._open_context().topology.nodes == 1:  # Between nodes, the link is the limit.
            summed = case.length // comm.size if "reduce" in case.collective else 0
            copied = 0 if case.collective == "reduce_scatter" else case.length - summed
            ours |= limits.bare_work(plain.rewriting, copied, summed, comm.size)
        # The peers share our arrays, so that placement in memory favours none.
        peers = {name: getattr(plain, name) for name in ("blocking", "persistent", "mpi4py")}
        timings = race(comm, str(case), ours, peers, rounds, _SAMPLE_SECONDS)
        timings = timings.with_fastest(mpi=("blocking", "persistent"), limit=limits.METHODS)

        bandwidth = case.bytes / timings.microseconds("zeros") / 1e3
        row: Row = {"collective": case.collective, "bytes": case.bytes}
        row |= timings.times(["zeros", "numpy", "mpi", "mpi4py"])
        row |= timings.ratios("zeros/mpi", "numpy/mpi", "zeros/mpi4py")
        if "limit" in timings.samples:
            row |= timings.times(["limit"]) | timings.ratios("zeros/limit")
        row |= {"algbw_GB/s": bandwidth, "busbw_GB/s": bandwidth * case.bus_factor}
        if with_gloo:  # Gloo's threads would slow the others, and end with the stack.
            peers = {"gloo": lambda: stack.enter_context(gloo.entry(comm, case))}
            timings = race(
                comm, str(case), {"zeros": ours["zeros"]}, peers, rounds, _SAMPLE_SECONDS
            )
            row |= timings.times(["gloo"]) | timings.ratios("zeros/gloo")
        return row | {"algorithm": shared.algorithm}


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
    parser.option(
        "--algorithm", ("auto", *ALGORITHMS, "mpi"), "auto", "%(choices)s", metavar="NAME"
    )
    parser.add_argument("--no-gloo", dest="gloo", action="store_false", help="leave Gloo out")
