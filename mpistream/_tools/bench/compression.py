"""Each compressor, beside the plain all-reduce and the loaded MPI's."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np
from mpi4py import MPI

import mpistream as ms
from mpistream._tools.bench.timing import Run, interleave_evenly, require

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
        self.comm, self.queue, self.name = comm, queue, name
        self.send, self.recv = comm.zeros((2, length), np.float32)
        np.random.default_rng(comm.rank).standard_normal(out=self.send, dtype=np.float32)
        self.request = stack.enter_context(
            comm.allreduce_init(self.send, self.recv, compressor=COMPRESSORS[name])
        )
        ms.match(self.request)
        with queue.record() as self.graph:
            queue.enqueue(self.request)

    def run(self, times: int) -> None:
        self.queue.enqueue_graph(self.graph, times=times)
        self.queue.synchronize()

    def check(self) -> tuple[int, float]:
        """Collective. Runs one step, and returns the most bytes that a rank sent, and the error.

        The result must be what went in, less what the residuals have gained, on every rank alike.
        """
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


def _measure(
    comm: ms.Comm, length: int, rounds: int, seconds: float
) -> Iterator[dict[str, float | str]]:
    with ExitStack() as stack:
        queue = stack.enter_context(ms.Queue())
        ours = {name: _Contender(comm, queue, name, length, stack) for name in COMPRESSORS}
        send, recv = ours["plain"].send.copy(), np.zeros(length, np.float32)

        def with_mpi(times: int) -> None:
            for _ in range(times):
                comm.mpi.Allreduce(send, recv)

        first_steps = {name: one.check() for name, one in ours.items()}
        runs: dict[str, Run] = {name: one.run for name, one in ours.items()}
        timings = interleave_evenly(comm.mpi, runs | {"mpi": with_mpi}, rounds, seconds)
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


def measure(
    comm: ms.Comm, sizes: Sequence[int], rounds: int, seconds: float
) -> Iterator[dict[str, float | str]]:
    for size in sizes:
        yield from _measure(comm, -(-size // 4), rounds, seconds)
