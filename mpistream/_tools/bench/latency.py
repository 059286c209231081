"""The time that a small exchange adds to a replayed graph on a GPU.

Processes that share a GPU take turns on it. So on one GPU the only honest timing is of two streams
of one process, which run at the same time.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools.bench.support import gpu_peers, job
from mpistream._tools.bench.support.timing import Run, interleave_evenly, require
from mpistream._tools.tables import Row, Rows

Step = Callable[[], object]

_LEGEND = """\
The time of one step of a replayed graph on a GPU, beside an empty kernel and a copy of 1 KiB.
  N x 1 KiB   two streams of one process swap N messages
  halo        a 3-D halo exchange with faces of 1 KiB, if each of several ranks has its own GPU
  all-reduce  of 1 KiB among those ranks, also beside NCCL"""
_SAMPLE_SECONDS = 0.02
_STEPS = 50  # A graph has this many, so that the cost of its launch hardly counts.
_FACE = 16  # A face of 16 x 16 float32 is 1 KiB.
_WORDS = _FACE * _FACE


class _Streams:
    """Queues that replay their graphs side by side."""

    def __init__(self, streams: int, stack: ExitStack) -> None:
        import cupy

        made = (cupy.cuda.Stream(non_blocking=True) for _ in range(streams))
        self.queues = [stack.enter_context(ms.Queue(stream)) for stream in made]
        kernel = cupy.RawKernel('extern "C" __global__ void empty() {}', "empty")
        self._empty = partial(kernel, (1,), (1,), ())
        pairs = [cupy.zeros((2, _WORDS), np.float32) for _ in self.queues]
        self._copies = [partial(cupy.copyto, *pair) for pair in pairs]
        self._device = cupy.cuda.Device()

    def baselines(self) -> dict[str, Run]:
        for step in (self._empty, *self._copies):
            step()  # This loads the kernel, which would block behind a wait.
        return {
            "empty kernel": self.replaying([self._empty] * len(self.queues)),
            "device copy": self.replaying(self._copies),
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
            self._device.synchronize()
            for _ in range(times):  # The queues alternate, as each waits for the other's messages.
                for queue, graph in zip(self.queues, graphs, strict=True):
                    queue.enqueue_graph(graph)
            for queue in self.queues:
                queue.synchronize()

        return run


class _Inputs:
    """Arrays that are filled with a new number before each run."""

    def __init__(self, arrays: Sequence[Any], offset: int = 0) -> None:
        self._arrays, self._offset, self.value = arrays, offset, 0

    def rewrite(self) -> None:
        self.value += 1
        for array in self._arrays:
            array.fill(self.value + self._offset)


def _rows(work: str, comm: ms.Comm, runs: Mapping[str, Run], rounds: int) -> list[Row]:
    timings = interleave_evenly(comm.mpi, runs, rounds, _SAMPLE_SECONDS)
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


def _within_a_process(messages: int, rounds: int) -> list[Row]:
    import cupy

    from mpistream._runtime.mpi import MPI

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
        rows = _rows(f"{messages} x 1 KiB", comm, runs, rounds)
        require(comm.mpi, bool((received.get() == inputs.value).all()), "the exchange")
    return rows


def _halo(comm: ms.Comm, rounds: int) -> list[Row]:
    import cupy

    from mpistream._runtime.mpi import MPI

    with ExitStack() as stack:
        streams, dims = _Streams(1, stack), MPI.Compute_dims(comm.size, 3)
        grid = ms.Grid(comm, [_FACE * ranks for ranks in dims], dims=dims)
        field = grid.zeros(np.float32, like=cupy.empty(1))
        halo, inputs = stack.enter_context(grid.halo_init(field)), _Inputs([field[grid.block]])
        ms.match(halo)
        ours = streams.replaying([partial(streams.queues[0].enqueue, halo)], inputs.rewrite)
        rows = _rows("halo", comm, {"mpistream": ours, **streams.baselines()}, rounds)
        require(comm.mpi, bool((field.get() == inputs.value).all()), "the halo exchange")
    return rows


def _allreduce(comm: ms.Comm, group: Any, rounds: int) -> list[Row]:
    import cupy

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
            steps["nccl"]()  # NCCL connects in its first call.
        inputs = [_Inputs([send], offset=comm.rank) for send, _ in vectors]
        runs = {
            name: streams.replaying([step], own.rewrite)
            for (name, step), own in zip(steps.items(), inputs, strict=False)
        }
        rows = _rows("all-reduce", comm, runs | streams.baselines(), rounds)
        for name, own, (_, total) in zip(steps, inputs, vectors, strict=False):
            expected = sum(own.value + rank for rank in range(comm.size))
            require(comm.mpi, bool((total.get() == expected).all()), f"the all-reduce of {name}")
    return rows


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    import cupy

    rounds = options.rounds
    for messages in (1, 26):
        rows = _within_a_process(messages, rounds) if comm.rank == 0 else None
        yield from comm.mpi.bcast(rows)
    if comm.size > 1 and not gpu_peers.share_a_gpu(comm):
        yield from _halo(comm, rounds)
        group = gpu_peers.open_nccl(comm)  # It must outlive the graphs that hold its calls.
        yield from _allreduce(comm, group, rounds)
        cupy.cuda.Device().synchronize()  # HIP destroys those graphs only now.


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "latency", "small exchanges on GPUs", _LEGEND, _measure)
    parser.option("--device", ("cuda", "hip"), "cuda", "of the GPUs")
    parser.set_defaults(gpu_legend=lambda: _LEGEND)
