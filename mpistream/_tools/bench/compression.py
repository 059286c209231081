"""Each compressor, beside the plain all-reduce and the loaded MPI's."""

import argparse
from contextlib import ExitStack
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import job
from mpistream._tools.bench.support.timing import interleave_evenly, repeating, replaying, require
from mpistream._tools.tables import Rows

_LEGEND = """\
Time of an all-reduce of float32 with each compressor and error feedback, replayed from a graph.
  plain  mpistream with no compressor    sent_bytes  by the busiest rank, in one step
  mpi    mpi4py's Allreduce              error       of the first step, relative, on Gaussian noise
Compression pays where the link is the limit, and not in shared memory."""
_SAMPLE_SECONDS = 0.02

COMPRESSORS = {
    "plain": None,
    "float16": ms.compression.Float16(),
    "bfloat16": ms.compression.BFloat16(),
    "int8": ms.compression.Int8(),
    "one-bit": ms.compression.OneBit(),
    "top-1%": ms.compression.TopK(0.01),
}


class _Contender:
    def __init__(
        self, comm: ms.Comm, queue: ms.Queue, name: str, length: int, stack: ExitStack
    ) -> None:
        self.comm, self.name = comm, name
        self.send, self.recv = comm.zeros((2, length), np.float32)
        np.random.default_rng(comm.rank).standard_normal(out=self.send, dtype=np.float32)
        self.request = stack.enter_context(
            comm.allreduce_init(self.send, self.recv, compressor=COMPRESSORS[name])
        )
        ms.match(self.request)
        self.run = replaying(queue, self.request)

    def check(self) -> tuple[int, float]:
        """Collective. Runs one step, and returns the most bytes that a rank sent, and the error.

        Every rank must get the same result: the sum of the inputs, less what the residuals gained.
        """
        from mpistream._runtime.mpi import MPI

        mpi, residual = self.comm.mpi, self.request.residual
        given = self.send.astype(float) + (0 if residual is None else residual)
        before = self.comm.stats()
        self.run(1)
        sent = int((self.comm.stats() - before).bytes_sent.sum())
        expected = given - (0 if residual is None else residual)
        for vector in (given, expected):
            mpi.Allreduce(MPI.IN_PLACE, vector)
        first = self.recv.copy()
        mpi.Bcast(first)
        error = float(np.linalg.norm(self.recv - given) / np.linalg.norm(given))
        is_close = np.abs(self.recv - expected).max() <= 1e-5 * max(np.abs(given).max(), mpi.size)
        require(mpi, bool(is_close) and np.array_equal(self.recv, first), self.name)
        return mpi.allreduce(sent, op=MPI.MAX), error


def _rows(comm: ms.Comm, length: int, rounds: int) -> Rows:
    with ExitStack() as stack:
        queue = stack.enter_context(ms.Queue())
        ours = {name: _Contender(comm, queue, name, length, stack) for name in COMPRESSORS}
        send, recv = ours["plain"].send.copy(), np.zeros(length, np.float32)
        with_mpi = repeating(comm.mpi.Allreduce, send, recv)
        first_steps = {name: one.check() for name, one in ours.items()}
        runs = {name: one.run for name, one in ours.items()}
        timings = interleave_evenly(comm.mpi, runs | {"mpi": with_mpi}, rounds, _SAMPLE_SECONDS)
        for one in ours.values():
            one.check()
        require(comm.mpi, np.allclose(recv, ours["plain"].recv, atol=1e-5 * comm.size), "MPI")

    for name, (sent, error) in first_steps.items():
        yield {
            "compressor": name,
            "bytes": 4 * length,
            "sent_bytes": sent,
            "sent/plain": sent / max(first_steps["plain"][0], 1),
            "error": error,
            "ours_us": timings.microseconds(name),
            "mpi_us": timings.microseconds("mpi"),
            "ours/plain": timings.ratio(name, "plain"),
            "ours/mpi": timings.ratio(name, "mpi"),
        }


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    for size in options.sizes:
        yield from _rows(comm, -(-size // 4), options.rounds)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "compression", "compressed all-reduces", _LEGEND, _measure)
    parser.option("--sizes", parsing.sizes, "4M", "bytes of the vector")
