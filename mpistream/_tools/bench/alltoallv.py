"""An all-to-allv of int64, replanned on every step, beside MPI_Alltoallv and the lower bound."""

import argparse
from contextlib import ExitStack
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import compiled, job, limits
from mpistream._tools.bench.support.racing import Entry, race
from mpistream._tools.bench.support.timing import Run, replaying
from mpistream._tools.model.traffic import LOADS, make_counts
from mpistream._tools.tables import Row, Rows
from mpistream.patterns.alltoall import ALGORITHMS
from mpistream.patterns.topology import Indices, Topology

_LEGEND = """\
Time of a step that rewrites its input and runs an all-to-allv, with set_counts. `kept` is auto with
no new counts, replayed from a graph, and `zeros` is that with comm.zeros buffers. MPI is called
from C: `mpi` is MPI_Alltoallv, and `counting` first exchanges the counts, with MPI_Alltoall.
  uniform  blocks of random size     hot    one rank of each node sends 90% of its traffic
  zipf     block k has size k^-0.8   bound  the busiest node's bytes over its links (--link)
On one node, `limit` is the rewriting and a bare copy of the bytes that a rank receives."""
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


def labels(sender: int, first: int, count: int) -> Indices:
    return np.arange(first, first + count) + (sender << 32)


def _recounting(queue: ms.Queue, request: Any, counts: Indices, rewriting: tuple[Any, ...]) -> Run:
    def run(steps: int) -> None:
        for _ in range(steps):
            request.set_counts(counts)
            queue.enqueue_kernel(*rewriting)
            queue.enqueue(request)
            queue.synchronize()

    return run


def mpi_calls(comm: ms.Comm, send: Indices, recv: Indices, counts: Indices) -> list[compiled.Call]:
    """Returns the exchange of the counts, and that of the data."""
    from mpistream._runtime.mpi import MPI

    sent, received = (own.astype(np.intc) for own in (counts[comm.rank], counts[:, comm.rank]))
    outgoing, incoming = (
        (buffer, own, own.cumsum(dtype=np.intc) - own, MPI.INT64_T)
        for buffer, own in ((send, sent), (recv, received))
    )
    return [
        compiled.mpi("Alltoall", sent, 1, MPI.INT, received, 1, MPI.INT, comm.mpi),
        compiled.mpi("Alltoallv", *outgoing, *incoming, comm.mpi),
    ]


def _row(comm: ms.Comm, counts: Indices, bound: float, rounds: int) -> Row:
    from mpistream._tools.bench.support.copies import copy, copy_in_a_loop

    own, firsts = counts[comm.rank], counts[:, : comm.rank].sum(1)
    source = labels(comm.rank, 0, own.sum())
    expected = np.concatenate(list(map(labels, range(comm.size), firsts, counts[:, comm.rank])))
    # Any rank may be the busy one on the next step, so all have buffers of the same size.
    sent, received = (int(counts.sum(axis).max()) for axis in (1, 0))
    plain = np.zeros(sent, np.int64), np.zeros(received, np.int64)
    shared = comm.zeros(sent, np.int64), comm.zeros(received, np.int64)

    def entry(buffers: tuple[Indices, Indices], run: Run) -> Entry:
        def is_right() -> bool:
            buffers[0][:] = buffers[1][:] = -1
            run(1)
            return bool(np.array_equal(buffers[1][: len(expected)], expected))

        return Entry(run, is_right)

    with ExitStack() as stack:
        requests = {name: comm.alltoallv_init(*plain, name) for name in ALGORITHMS}
        requests["zeros"] = comm.alltoallv_init(*shared)
        ms.match(*map(stack.enter_context, requests.values()))
        queue, rewriting = stack.enter_context(ms.Queue()), (copy, plain[0], source)
        ours = {
            name: entry(
                plain, _recounting(queue, requests[name], own, (copy_in_a_loop, plain[0], source))
            )
            for name in ALGORITHMS
        }
        requests["zeros"].set_counts(own)
        ours["zeros"] = entry(
            shared, replaying(queue, requests["zeros"], (copy, shared[0], source))
        )
        ours["kept"] = entry(plain, replaying(queue, requests["auto"], rewriting))
        before, calls = compiled.copy(plain[0], source), mpi_calls(comm, *plain, counts)
        peers = {
            "mpi": lambda: entry(plain, compiled.loop(before, calls[1])),
            "counting": lambda: entry(plain, compiled.loop(before, *calls)),
        }
        if is_one_node := comm._open_context().topology.nodes == 1:
            ours |= limits.bare_work([before], copied=2 * len(expected))
        else:  # MPI's incast loses packets, and TCP then slows whichever run comes next.
            peers["recovery"] = lambda: ours["kept"]
        timings = race(comm, "the all-to-allv", ours, peers, rounds, _SAMPLE_SECONDS)
    timings = timings.with_fastest(limit=limits.METHODS)
    row = timings.times([*ALGORITHMS, "kept", "zeros", "mpi", "counting"])
    row |= timings.ratios("auto/mpi", "fast/mpi", "kept/mpi", "zeros/mpi", "auto/counting")
    limit = timings.times(["limit"]) | timings.ratios("kept/limit") if is_one_node else {}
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
