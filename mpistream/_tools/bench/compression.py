"""Each compressor, beside the plain all-reduce and the loaded MPI's."""

import argparse
from contextlib import ExitStack
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import compiled, job
from mpistream._tools.bench.support.racing import Entry, race
from mpistream._tools.bench.support.timing import replaying
from mpistream._tools.tables import Rows

_LEGEND = """\
Time of an all-reduce of float32 with each compressor and error feedback, replayed from a graph.
  plain  mpistream with no compressor    sent_bytes  by the busiest rank, in one step
  mpi    MPI_Allreduce, from C           error       of the first step, relative, on Gaussian noise
Each step rewrites its input. Compression pays where the link is the limit."""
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
        from mpistream._tools.bench.support.copies import copy

        self.comm, self.steps = comm, list[tuple[int, float]]()
        self.send, self.recv = comm.zeros((2, length), np.float32)
        self.source = np.random.default_rng(comm.rank).standard_normal(length, np.float32)
        self.request = stack.enter_context(
            comm.allreduce_init(self.send, self.recv, compressor=COMPRESSORS[name])
        )
        ms.match(self.request)
        self.run = replaying(queue, self.request, (copy, self.send, self.source))

    def is_right(self) -> bool:
        """Collective. Runs one step. It notes the most bytes that a rank sent, and the error.

        Every rank must get the same result: the sum of the inputs, less what the residuals gained.
        """
        from mpistream._runtime.mpi import MPI

        mpi, residual = self.comm.mpi, self.request.residual
        given = self.source.astype(float) + (0 if residual is None else residual)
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
        self.steps.append((mpi.allreduce(sent, op=MPI.MAX), error))
        return bool(is_close and np.array_equal(self.recv, first))


def _with_mpi(comm: ms.Comm, plain: _Contender) -> Entry:
    from mpistream._runtime.mpi import MPI

    send, recv = np.zeros((2, len(plain.source)), np.float32)
    call = compiled.mpi("Allreduce", send, recv, len(send), MPI.FLOAT, MPI.SUM, comm.mpi)
    run = compiled.loop(compiled.copy(send, plain.source), call)

    def is_right() -> bool:
        run(1)
        return bool(np.allclose(recv, plain.recv, atol=1e-5 * comm.size))

    return Entry(run, is_right)


def _rows(comm: ms.Comm, length: int, rounds: int) -> Rows:
    with ExitStack() as stack:
        queue = stack.enter_context(ms.Queue())
        ours = {name: _Contender(comm, queue, name, length, stack) for name in COMPRESSORS}
        entries = {name: Entry(one.run, one.is_right) for name, one in ours.items()}
        peers = {"mpi": lambda: _with_mpi(comm, ours["plain"])}
        timings = race(comm, "the all-reduce", entries, peers, rounds, _SAMPLE_SECONDS)

    first_steps = {name: one.steps[0] for name, one in ours.items()}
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
