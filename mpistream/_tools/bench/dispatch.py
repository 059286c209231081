"""An all-to-allv whose counts are made in the stream, beside MPI_Alltoall and MPI_Alltoallv."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.alltoallv import labels, mpi_calls
from mpistream._tools.bench.support import compiled, job, limits
from mpistream._tools.bench.support.racing import Entry, race
from mpistream._tools.bench.support.timing import Run
from mpistream._tools.model.traffic import LOADS, make_counts
from mpistream._tools.tables import Row, Rows
from mpistream.patterns.topology import Indices

_LEGEND = """\
Time of a step that writes new counts and new rows of int64, and runs an all-to-allv. The steps take
turns among four matrices of one load, as `mpistream bench alltoallv` describes the loads.
  graph   one graph, with the counts read in the stream   zeros  that, with comm.zeros buffers
  host    set_counts on every step
  mpi     MPI_Alltoall of the counts and then MPI_Alltoallv, from C, with its offsets known
On one node, `limit` is the writing, MPI_Barrier and a bare copy of the rows that come."""
_ITEMSIZE = 8
_MATRICES = 4
_MOST_ELEMENTS = (1 << 31) - 1  # The counts of MPI 3 are ints.
_SAMPLE_SECONDS = 0.02


class _Step(NamedTuple):
    matrix: Indices
    counts: Indices  # this rank's
    rows: Indices
    expected: Indices


class _Buffers(NamedTuple):
    send: Indices
    recv: Indices


def _step(rank: int, matrix: Indices) -> _Step:
    firsts = matrix[:, :rank].sum(1)
    expected = np.concatenate(list(map(labels, range(len(matrix)), firsts, matrix[:, rank])))
    return _Step(matrix, matrix[rank].copy(), labels(rank, 0, matrix[rank].sum()), expected)


def _entry(steps: list[_Step], buffers: _Buffers, running: Callable[[list[_Step]], Run]) -> Entry:
    """Checks each step by itself, since the next one overwrites its result."""
    singles = [running([step]) for step in steps]

    def has_delivered(step: _Step, run: Run) -> bool:
        buffers.send[:] = buffers.recv[:] = -1
        run(1)
        return bool(np.array_equal(buffers.recv[: len(step.expected)], step.expected))

    return Entry(running(steps), lambda: all(list(map(has_delivered, steps, singles))))


def _in_stream(
    queue: ms.Queue, request: ms.Request, send: Indices, counts: Indices, steps: list[_Step]
) -> Run:
    from mpistream._tools.bench.support.copies import copy

    with queue.record() as graph:
        for step in steps:
            queue.enqueue_kernel(copy, counts, step.counts)
            queue.enqueue_kernel(copy, send, step.rows)
            queue.enqueue(request)

    def run(times: int) -> None:
        queue.enqueue_graph(graph, times)
        queue.synchronize()

    return run


def _on_host(queue: ms.Queue, request: Any, send: Indices, steps: list[_Step]) -> Run:
    from mpistream._tools.bench.support.copies import copy_in_a_loop

    def run(times: int) -> None:
        for step in times * steps:
            request.set_counts(step.counts)
            queue.enqueue_kernel(copy_in_a_loop, send, step.rows)
            queue.enqueue(request)
            queue.synchronize()

    return run


def _by_mpi(comm: ms.Comm, buffers: _Buffers, steps: list[_Step]) -> Run:
    calls: list[compiled.Call] = []
    for step in steps:
        calls += compiled.copy(buffers.send, step.rows), *mpi_calls(comm, *buffers, step.matrix)
    return compiled.loop(*calls)


def _bare(comm: ms.Comm, buffers: _Buffers, steps: list[_Step], method: str) -> Entry:
    """The ranks keep in step, as those of an exchange must."""

    def running(some: list[_Step]) -> Run:
        calls: list[compiled.Call] = []
        for step in some:
            calls += compiled.copy(buffers.send, step.rows), compiled.mpi("Barrier", comm.mpi)
            calls.append(compiled.copy(buffers.recv, step.expected, method))
        return compiled.loop(*calls)

    return _entry(steps, buffers, running)


def _row(comm: ms.Comm, matrices: list[Indices], rounds: int) -> Row:
    steps = [_step(comm.rank, matrix) for matrix in matrices]
    sent, received = (int(np.sum(matrices, axis).max()) for axis in (2, 1))
    if max(sent, received) > _MOST_ELEMENTS:
        raise ms.UsageError("that size is more than MPI_Alltoallv can count")
    plain, shared = (
        _Buffers(zeros(sent, np.int64), zeros(received, np.int64))
        for zeros in (np.zeros, comm.zeros)
    )
    counts, arrived = np.zeros((2, comm.size), np.int64)
    with ExitStack() as stack:
        stream, zeros = (
            comm.alltoallv_init(*buffers, send_counts=counts, recv_counts=arrived)
            for buffers in (plain, shared)
        )
        host = comm.alltoallv_init(*plain)
        ms.match(*map(stack.enter_context, (stream, zeros, host)))
        queue = stack.enter_context(ms.Queue())
        ours = {
            "zeros": _entry(steps, shared, partial(_in_stream, queue, zeros, shared.send, counts)),
            "graph": _entry(steps, plain, partial(_in_stream, queue, stream, plain.send, counts)),
            "host": _entry(steps, plain, partial(_on_host, queue, host, plain.send)),
        }
        peers = {"mpi": lambda: _entry(steps, plain, partial(_by_mpi, comm, plain))}
        if is_one_node := comm._open_context().topology.nodes == 1:
            ours |= {method: _bare(comm, plain, steps, method) for method in limits.METHODS}
        else:
            # MPI's incast loses packets, and TCP then slows whichever run comes next.
            peers["recovery"] = lambda: ours["zeros"]
        timings = race(comm, "the all-to-allv", ours, peers, rounds, _SAMPLE_SECONDS)
    timings = timings.with_fastest(limit=limits.METHODS)
    names = ["graph", "zeros", "host", "mpi"] + ["limit"] * is_one_node
    ratios = ["graph/mpi", "zeros/mpi", "graph/host"] + ["limit/mpi"] * is_one_node
    return timings.times(names, len(steps)) | timings.ratios(*ratios) | {"took": stream.algorithm}


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    topology = comm._open_context().topology
    for size in options.sizes:
        for load in [options.load] if options.load else LOADS:
            matrices = [
                make_counts(load, topology, size / _ITEMSIZE, seed=seed)
                for seed in range(_MATRICES)
            ]
            yield {"load": load, "bytes": size} | _row(comm, matrices, options.rounds)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "dispatch", "counts made in the stream", _LEGEND, _measure)
    parser.option("--sizes", parsing.sizes, "4K,64K,1M,16M", "a rank's mean bytes")
    parser.add_argument("--load", choices=LOADS, help="only this one")
