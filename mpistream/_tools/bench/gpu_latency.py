"""The time that a small exchange adds to a replayed graph on a GPU.

Processes that share a GPU take turns on it. So on one GPU the only honest timing is of two streams
of one process, which run at the same time.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any

import cupy
import numpy as np
from mpi4py import MPI

import mpistream as ms
from mpistream._tools.bench import gpu_peers
from mpistream._tools.bench.timing import Run, interleave_evenly, require

Row = dict[str, float | str]
Step = Callable[[], object]

_STEPS = 50  # in a graph, so that launching it hardly counts
_FACE = 16  # a face of 16 x 16 float32 is 1 KiB
_WORDS = _FACE * _FACE


class _Streams:
    """Queues that replay their graphs side by side."""

    def __init__(self, streams: int, stack: ExitStack) -> None:
        made = (cupy.cuda.Stream(non_blocking=True) for _ in range(streams))
        self.queues = [stack.enter_context(ms.Queue(stream)) for stream in made]
        kernel = cupy.RawKernel('extern "C" __global__ void empty() {}', "empty")
        self._empty = partial(kernel, (1,), (1,), ())
        self._pairs = [cupy.zeros((2, _WORDS), np.float32) for _ in self.queues]

    def baselines(self) -> dict[str, Run]:
        copies = [partial(cupy.copyto, *pair) for pair in self._pairs]
        for step in (self._empty, *copies):
            step()  # loads it, before any wait
        return {
            "empty kernel": self.replaying([self._empty] * len(self.queues)),
            "device copy": self.replaying(copies),
        }

    def replaying(self, steps: Sequence[Step], rewrite: Step = lambda: None) -> Run:
        graphs = []
        for queue, step in zip(self.queues, steps, strict=True):
            with queue.record() as graph:
                for _ in range(_STEPS):
                    step()
            graphs.append(graph)

        def run(times: int) -> None:
            rewrite()
            cupy.cuda.Device().synchronize()
            for _ in range(times):  # by turns, as each needs the other in order to get on
                for queue, graph in zip(self.queues, graphs, strict=True):
                    queue.enqueue_graph(graph)
            for queue in self.queues:
                queue.synchronize()

        return run


class _Inputs:
    """Arrays that are filled with a new number before each run."""

    def __init__(self, arrays: Sequence[Any], offset: int = 0) -> None:
        self._arrays, self._offset, self._runs = arrays, offset, count(1)
        self.value = 0

    def rewrite(self) -> None:
        self.value = next(self._runs)
        for array in self._arrays:
            array.fill(self.value + self._offset)


def _rows(
    work: str, mpi: MPI.Comm, runs: Mapping[str, Run], rounds: int, seconds: float
) -> list[Row]:
    timings = interleave_evenly(mpi, runs, rounds, seconds)
    ours = timings.microseconds("mpistream") / _STEPS
    return [
        {
            "work": work,
            "baseline": name,
            "mpistream_us": ours,
            "baseline_us": timings.microseconds(name) / _STEPS,
            "ratio": timings.ratio("mpistream", name),
        }
        for name in runs
        if name != "mpistream"
    ]


def _within_a_process(messages: int, rounds: int, seconds: float) -> list[Row]:
    with ExitStack() as stack:
        comm, streams = stack.enter_context(ms.Comm(MPI.COMM_SELF)), _Streams(2, stack)
        sent, received = cupy.zeros((2, 2, messages, _WORDS), np.float32)
        steps = []
        requests: list[ms.Request] = []
        for side, queue in enumerate(streams.queues):
            own = [comm.send_init(part, 0, tag=side) for part in sent[side]]
            own += [comm.recv_init(part, 0, tag=1 - side) for part in received[side]]
            steps.append(partial(queue.enqueue, *own))
            requests += own
        ms.match(*requests)
        inputs = _Inputs([sent])
        runs = {"mpistream": streams.replaying(steps, inputs.rewrite), **streams.baselines()}
        rows = _rows(f"{messages} x 1 KiB", MPI.COMM_SELF, runs, rounds, seconds)
        require(MPI.COMM_SELF, bool((received.get() == inputs.value).all()), "the exchange")
    return rows


def _halo(comm: ms.Comm, rounds: int, seconds: float) -> list[Row]:
    with ExitStack() as stack:
        streams, dims = _Streams(1, stack), MPI.Compute_dims(comm.size, 3)
        grid = ms.Grid(comm, [_FACE * ranks for ranks in dims], dims=dims)
        field = grid.zeros(np.float32, like=cupy.empty(1))
        halo, inputs = stack.enter_context(grid.halo_init(field)), _Inputs([field[grid.block]])
        ms.match(halo)
        ours = streams.replaying([partial(streams.queues[0].enqueue, halo)], inputs.rewrite)
        rows = _rows("halo", comm.mpi, {"mpistream": ours, **streams.baselines()}, rounds, seconds)
        require(comm.mpi, bool((field.get() == inputs.value).all()), "the halo exchange")
    return rows


def _allreduce(comm: ms.Comm, group: Any, rounds: int, seconds: float) -> list[Row]:
    with ExitStack() as stack:
        streams = _Streams(1, stack)
        (queue,), vectors = streams.queues, cupy.zeros((2, 2, _WORDS), np.float32)
        request = stack.enter_context(comm.allreduce_init(*vectors[0]))
        ms.match(request)
        steps: dict[str, Step] = {"mpistream": partial(queue.enqueue, request)}
        if group is not None:
            nccl, addresses = cupy.cuda.nccl, [vector.data.ptr for vector in vectors[1]]
            rest = _WORDS, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, queue.stream.ptr
            steps["nccl"] = partial(group.allReduce, *addresses, *rest)
            steps["nccl"]()  # it connects in its first call
        inputs = [_Inputs([send], offset=comm.rank) for send, _ in vectors]
        runs = {
            name: streams.replaying([step], own.rewrite)
            for (name, step), own in zip(steps.items(), inputs, strict=False)
        }
        rows = _rows("all-reduce", comm.mpi, runs | streams.baselines(), rounds, seconds)
        for name, own, (_, total) in zip(steps, inputs, vectors, strict=False):
            expected = sum(own.value + rank for rank in range(comm.size))
            require(comm.mpi, bool((total.get() == expected).all()), f"the all-reduce of {name}")
    return rows


def measure(comm: ms.Comm, rounds: int, seconds: float) -> Iterator[Row]:
    for messages in (1, 26):
        rows = _within_a_process(messages, rounds, seconds) if comm.rank == 0 else None
        yield from comm.mpi.bcast(rows)
    if comm.size > 1 and not gpu_peers.share_a_gpu(comm.mpi):
        yield from _halo(comm, rounds, seconds)
        group = gpu_peers.open_nccl(comm.mpi)  # it must outlive the graphs that hold its calls
        yield from _allreduce(comm, group, rounds, seconds)
        cupy.cuda.Device().synchronize()  # HIP destroys them only now
