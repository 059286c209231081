"""An all-to-allv of int64, replanned on every step, beside MPI_Alltoallv and the lower bound."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from mpi4py import MPI

import mpistream as ms
from mpistream._tools.bench.limits import beside_bare_work
from mpistream._tools.bench.timing import Run, interleave, require
from mpistream._tools.model.traffic import make_counts
from mpistream.patterns.alltoall import ALGORITHMS
from mpistream.patterns.topology import Indices, Topology

_ITEMSIZE = 8
_MOST_ELEMENTS = (1 << 31) - 1  # MPI 3 counts in ints
_SAMPLE_SECONDS = 0.02


def _bytes_per_link(counts: Indices, topology: Topology) -> float:
    """Of the busiest node, in its busier direction."""
    remote = counts * (topology.node_of[:, None] != topology.node_of) * _ITEMSIZE
    return float(
        max(
            max(remote[ranks].sum(), remote[:, ranks].sum()) / len(ranks)
            for ranks in topology.members
        )
    )


def _labels(sender: int, first: int, count: int) -> Indices:
    return np.arange(first, first + count) + (sender << 32)


def _streamed(queue: ms.Queue, request: Any, send_counts: Indices | None) -> Run:
    def run(steps: int) -> None:
        for _ in range(steps):
            if send_counts is not None:
                request.set_counts(send_counts)
            queue.enqueue(request)
            queue.synchronize()

    return run


def _plain(mpi: MPI.Comm, send: Indices, recv: Indices, counts: Indices) -> Run:
    outgoing, incoming = (
        [buffer, (own.tolist(), (own.cumsum() - own).tolist()), MPI.INT64_T]
        for buffer, own in ((send, counts[mpi.rank]), (recv, counts[:, mpi.rank]))
    )

    def run(steps: int) -> None:
        for _ in range(steps):
            mpi.Alltoallv(outgoing, incoming)

    return run


def _counting(mpi: MPI.Comm, send: Indices, recv: Indices, send_counts: Indices) -> Run:
    """As a program must whose counts change. mpi4py packs the blocks in rank order."""
    recv_counts = np.empty_like(send_counts)

    def run(steps: int) -> None:
        for _ in range(steps):
            mpi.Alltoall(send_counts, recv_counts)
            mpi.Alltoallv(
                [send, send_counts.tolist(), MPI.INT64_T], [recv, recv_counts.tolist(), MPI.INT64_T]
            )

    return run


def _measure(comm: ms.Comm, counts: Indices, bound: float, rounds: int) -> dict[str, Any]:
    # Any rank may be the busy one on the next step, so all have the same buffers.
    send = _labels(comm.rank, 0, int(counts.sum(1).max()))
    recv = np.zeros(counts.sum(0).max(), np.int64)
    firsts = counts[:, : comm.rank].sum(1)
    expected = np.concatenate(list(map(_labels, range(comm.size), firsts, counts[:, comm.rank])))
    with ExitStack() as stack:
        requests = {
            name: stack.enter_context(comm.alltoallv_init(send, recv, name)) for name in ALGORITHMS
        }
        ms.match(*requests.values())
        queue = stack.enter_context(ms.Queue())
        runs = {name: _streamed(queue, one, counts[comm.rank]) for name, one in requests.items()}
        runs["kept"] = _streamed(queue, requests["auto"], None)
        runs["mpi"] = _plain(comm.mpi, send, recv, counts)
        runs["counting"] = _counting(comm.mpi, send, recv, counts[comm.rank])
        # MPI's incast loses packets, and TCP then slows whichever run comes next.
        recovery = {"recovery": runs["kept"]}
        timings = interleave(comm.mpi, runs | recovery, rounds, _SAMPLE_SECONDS)
        limit = {}
        if comm._open_context().topology.nodes == 1:
            kept, words = ("kept", runs["kept"]), 2 * len(expected)
            limit = beside_bare_work(comm.mpi, kept, rounds, _SAMPLE_SECONDS, copied=words)
        for name, run in runs.items():
            recv[:] = -1
            run(1)
            is_right = np.array_equal(recv[: len(expected)], expected)
            require(comm.mpi, is_right, f"the {name} all-to-allv")
    row: dict[str, Any] = {f"{name}_us": timings.microseconds(name) for name in runs}
    row |= {f"{name}/mpi": timings.ratio(name, "mpi") for name in ("auto", "fast", "kept")}
    row["auto/counting"] = timings.ratio("auto", "counting")
    if bound:
        row["bound_us"] = round(1e6 * bound)
        row |= {f"{name}/bound": row[f"{name}_us"] / 1e6 / bound for name in ("auto", "fast")}
    return row | limit | {"auto_took": requests["auto"].algorithm}


def measure(
    comm: ms.Comm, loads: Sequence[str], sizes: Sequence[int], link_rate: float | None, rounds: int
) -> Iterator[dict[str, Any]]:
    topology = comm._open_context().topology
    for size in sizes:
        for load in loads:
            counts = make_counts(load, topology, size / _ITEMSIZE)
            if max(counts.sum(0).max(), counts.sum(1).max()) > _MOST_ELEMENTS:
                raise ms.UsageError(f"size {size} is more than MPI_Alltoallv can count")
            bound = _bytes_per_link(counts, topology) / link_rate if link_rate else 0
            yield {"load": load, "bytes": size} | _measure(comm, counts, bound, rounds)
