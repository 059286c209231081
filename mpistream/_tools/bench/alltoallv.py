"""An all-to-allv of int64, replanned on every step, beside MPI_Alltoallv and the lower bound."""

import argparse
from contextlib import ExitStack
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import job
from mpistream._tools.bench.support.limits import beside_bare_work
from mpistream._tools.bench.support.timing import Run, interleave, repeating, require
from mpistream._tools.model.traffic import LOADS, make_counts
from mpistream._tools.tables import Row, Rows
from mpistream.patterns.alltoall import ALGORITHMS
from mpistream.patterns.topology import Indices, Topology

_LEGEND = """\
Time of an all-to-allv, with set_counts on every step. `kept` is auto without it, as MPI_Alltoallv
is given its counts. `counting` is MPI that first exchanges them, with MPI_Alltoall.
  uniform  blocks of random size     hot    one rank of each node sends 90% of its traffic
  zipf     block k has size k^-0.8   bound  the busiest node's bytes over its links (--link)
On one node, `limit` is a bare copy of the bytes that a rank receives."""
_ITEMSIZE = 8
_MOST_ELEMENTS = (1 << 31) - 1  # The counts of MPI 3 are ints.
_SAMPLE_SECONDS = 0.02


def _bytes_per_link(counts: Indices, topology: Topology) -> float:
    """Returns the load on each link of the busiest node, in its busier direction."""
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


def _baselines(comm: ms.Comm, send: Indices, recv: Indices, counts: Indices) -> dict[str, Run]:
    from mpistream._runtime.mpi import MPI

    mpi, send_counts, recv_counts = comm.mpi, counts[comm.rank], np.empty_like(counts[comm.rank])
    outgoing, incoming = (
        [buffer, (own.tolist(), (own.cumsum() - own).tolist()), MPI.INT64_T]
        for buffer, own in ((send, send_counts), (recv, counts[:, comm.rank]))
    )

    def counting(steps: int) -> None:
        """A program whose counts change must exchange them first. mpi4py derives the offsets."""
        for _ in range(steps):
            mpi.Alltoall(send_counts, recv_counts)
            mpi.Alltoallv(
                [send, send_counts.tolist(), MPI.INT64_T], [recv, recv_counts.tolist(), MPI.INT64_T]
            )

    return {"mpi": repeating(mpi.Alltoallv, outgoing, incoming), "counting": counting}


def _row(comm: ms.Comm, counts: Indices, bound: float, rounds: int) -> Row:
    # Any rank may be the busy one on the next step, so all have buffers of the same size.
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
        runs |= _baselines(comm, send, recv, counts)
        # MPI's incast loses packets, and TCP then slows whichever run comes next.
        recovery = {"recovery": runs["kept"]}
        timings = interleave(comm.mpi, runs | recovery, rounds, _SAMPLE_SECONDS)
        limit = {}
        if comm._open_context().topology.nodes == 1:
            kept, words = ("kept", runs["kept"]), 2 * len(expected)
            limit = beside_bare_work(comm, kept, rounds, _SAMPLE_SECONDS, copied=words)
        for name, run in runs.items():
            recv[:] = -1
            run(1)
            is_right = np.array_equal(recv[: len(expected)], expected)
            require(comm.mpi, is_right, f"the {name} all-to-allv")
    row = timings.times(runs) | timings.ratios("auto/mpi", "fast/mpi", "kept/mpi", "auto/counting")
    if bound:
        row["bound_us"] = round(1e6 * bound)
        row |= {f"{name}/bound": row[f"{name}_us"] / 1e6 / bound for name in ("auto", "fast")}
    return row | limit | {"auto_took": requests["auto"].algorithm}


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    topology = comm._open_context().topology
    link_rate = options.link and options.link * 1e6 / 8
    for size in options.sizes:
        for load in [options.load] if options.load else LOADS:
            counts = make_counts(load, topology, size / _ITEMSIZE)
            if max(counts.sum(0).max(), counts.sum(1).max()) > _MOST_ELEMENTS:
                raise ms.UsageError(f"size {size} is more than MPI_Alltoallv can count")
            bound = _bytes_per_link(counts, topology) / link_rate if link_rate else 0
            yield {"load": load, "bytes": size} | _row(comm, counts, bound, options.rounds)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "alltoallv", "skewed all-to-all traffic", _LEGEND, _measure)
    parser.option("--sizes", parsing.sizes, "64K,16M", "a rank's mean bytes")
    parser.add_argument("--load", choices=LOADS, help="only this one")
    parser.add_argument(
        "--link", type=parsing.positive, metavar="MBITS", help="each rank's link, in Mbit/s"
    )
