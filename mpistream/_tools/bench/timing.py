"""Interleaved timing. A machine's speed drifts, so only neighbouring runs are compared."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from mpi4py import MPI

from mpistream import Error, Queue, Request

Run = Callable[[int], object]  # does the work that many times


class WrongResult(Error):
    """A benchmark computed something else than it should have."""


def replaying(queue: Queue, request: Request) -> Run:
    """A matched request's start and wait, replayed from a graph."""
    with queue.record() as graph:
        queue.enqueue(request)

    def run(times: int) -> None:
        queue.enqueue_graph(graph, times=times)
        queue.synchronize()

    return run


@dataclass(frozen=True)
class Timings:
    samples: dict[str, list[float]]  # seconds for one repetition, a sample a round

    def microseconds(self, name: str) -> float:
        return 1e6 * statistics.median(self.samples[name])

    def ratio(self, name: str, baseline: str) -> float:
        """The median of the rounds' own ratios."""
        pairs = zip(self.samples[name], self.samples[baseline], strict=True)
        return statistics.median(ours / theirs for ours, theirs in pairs)


def pin_to_core(comm: MPI.Comm) -> bool:
    """Collective. Gives each rank a core of its own, if it can. Call before threads are made."""
    # By kernel, since ranks in two containers or network namespaces may still share cores.
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
    node = comm.Split(int(boot_id[:7], 16))
    taken: list[int] = []
    for allowed in node.allgather(os.sched_getaffinity(0)):
        taken += sorted(allowed.difference(taken))[:1]
    is_pinned = len(taken) == node.size
    if is_pinned:
        os.sched_setaffinity(0, {taken[node.rank]})
    node.Free()
    return bool(comm.allreduce(is_pinned, op=MPI.LAND))


def is_oversubscribed(comm: MPI.Comm) -> bool:
    """Collective. Whether some node's ranks outnumber the cores that they may run on."""
    node = comm.Split_type(MPI.COMM_TYPE_SHARED)
    is_crowded = len(set().union(*node.allgather(os.sched_getaffinity(0)))) < node.size
    node.Free()
    return bool(comm.allreduce(is_crowded, op=MPI.LOR))


def _time(comm: MPI.Comm, run: Run, repetitions: int) -> float:
    comm.Barrier()
    began = time.perf_counter()
    run(repetitions)
    return float(comm.allreduce(time.perf_counter() - began, op=MPI.MAX)) / repetitions


def interleave(comm: MPI.Comm, runs: Mapping[str, Run], rounds: int, seconds: float) -> Timings:
    """Collective. Every run gets the same repetitions: about `seconds` for the fastest."""
    for run in runs.values():
        run(2)
    repetitions = 2
    while (fastest := min(_time(comm, run, repetitions) for run in runs.values())) * (
        repetitions
    ) < seconds / 4:
        repetitions *= 4
    repetitions = max(2, int(seconds / fastest))

    names = list(runs)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            samples[name].append(_time(comm, runs[name], repetitions))
        names.append(names.pop(0))  # so that none always follows the same other
    return Timings(samples)


def interleave_evenly(
    comm: MPI.Comm, runs: Mapping[str, Run], rounds: int, seconds: float
) -> Timings:
    """The same with equal time, not equal counts: one may be a thousand times slower."""
    rough = {
        name: interleave(comm, {name: run}, 1, seconds / 8).samples[name][0]
        for name, run in runs.items()
    }
    slowest = max(rough.values())
    batches = {name: max(1, int(min(slowest, seconds) / time)) for name, time in rough.items()}

    def batched(name: str) -> Run:
        return lambda times: runs[name](times * batches[name])

    samples = interleave(comm, {name: batched(name) for name in rough}, rounds, seconds).samples
    return Timings({name: [time / batches[name] for time in samples[name]] for name in samples})


def require(comm: MPI.Comm, is_right: bool, what: str) -> None:
    """Collective."""
    if not comm.allreduce(is_right, op=MPI.LAND):
        raise WrongResult(f"{what} gave a wrong result")
