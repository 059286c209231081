"""Interleaved timing. A machine's speed drifts, so only neighbouring runs are compared."""

from __future__ import annotations

import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpistream import Error, Queue, Request

if TYPE_CHECKING:
    from mpi4py import MPI

Run = Callable[[int], object]  # Repeats the timed work as often as its argument says.


class WrongResult(Error):
    """A benchmark computed a wrong result."""


def repeating(call: Callable[..., object], *arguments: object) -> Run:
    def run(times: int) -> None:
        for _ in range(times):
            call(*arguments)

    return run


def replaying(queue: Queue, request: Request, *kernels: tuple[Any, ...]) -> Run:
    """Returns a run that replays a graph: each kernel with its arguments, and then the request."""
    with queue.record() as graph:
        for kernel in kernels:
            queue.enqueue_kernel(*kernel)
        queue.enqueue(request)

    def run(times: int) -> None:
        queue.enqueue_graph(graph, times=times)
        queue.synchronize()

    return run


@dataclass(frozen=True)
class Timings:
    samples: dict[str, list[float]]  # For each run, the seconds of one repetition in each round.

    def microseconds(self, name: str) -> float:
        """Like `ratio`, it returns NaN for a run that was left out."""
        return 1e6 * statistics.median(self.samples.get(name, [math.nan]))

    def with_fastest(self, **groups: Iterable[str]) -> Timings:
        """Gives the fastest run of each group that group's name too."""
        samples = dict(self.samples)
        for group, names in groups.items():
            if present := [name for name in names if name in self.samples]:
                samples[group] = self.samples[min(present, key=self.microseconds)]
        return Timings(samples)

    def ratio(self, name: str, baseline: str) -> float:
        """Takes the ratio within each round, so that drift cancels, and returns the median."""
        if name not in self.samples or baseline not in self.samples:
            return math.nan
        pairs = zip(self.samples[name], self.samples[baseline], strict=True)
        return statistics.median(ours / theirs for ours, theirs in pairs)

    def times(self, names: Iterable[str], divisor: int = 1) -> dict[str, float]:
        """Returns a column such as "mpi_us" for each name."""
        return {f"{name}_us": self.microseconds(name) / divisor for name in names}

    def ratios(self, *columns: str) -> dict[str, float]:
        """Returns the columns that are named like "ready/mpi"."""
        return {column: self.ratio(*column.split("/")) for column in columns}


def pin_to_core(comm: MPI.Comm) -> bool:
    """Collective. Gives each rank a core of its own, if it can. Call before threads are made."""
    # Ranks are grouped by kernel, since two containers or network namespaces may share cores.
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
    node = comm.Split(int(boot_id[:7], 16))
    taken: list[int] = []
    for allowed in node.allgather(os.sched_getaffinity(0)):
        taken += sorted(allowed.difference(taken))[:1]
    is_pinned = len(taken) == node.size
    if is_pinned:
        os.sched_setaffinity(0, {taken[node.rank]})
    node.Free()
    return bool(comm.allreduce(is_pinned, op=min))


def is_oversubscribed(comm: MPI.Comm) -> bool:
    """Collective. Whether some node's ranks outnumber the cores that they may run on."""
    from mpistream._runtime import mpi

    node = comm.Split_type(mpi.MPI.COMM_TYPE_SHARED)
    is_crowded = len(set().union(*node.allgather(os.sched_getaffinity(0)))) < node.size
    node.Free()
    return bool(comm.allreduce(is_crowded, op=max))


def _time(comm: MPI.Comm, run: Run, repetitions: int) -> float:
    comm.Barrier()
    began = time.perf_counter()
    run(repetitions)
    return float(comm.allreduce(time.perf_counter() - began, op=max)) / repetitions


def _repetitions(comm: MPI.Comm, run: Run, seconds: float) -> int:
    """How many take about `seconds`. It trusts the best of three trials, as one may be held up."""
    repetitions = 2
    while (
        best := min(_time(comm, run, repetitions) for _ in range(3))
    ) * repetitions < seconds / 8:
        repetitions *= 4
    return max(2, int(seconds / best))


def _take_turns(
    comm: MPI.Comm, runs: Mapping[str, Run], repetitions: Mapping[str, int], rounds: int
) -> Timings:
    names = list(runs)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            samples[name].append(_time(comm, runs[name], repetitions[name]))
        names.append(names.pop(0))  # The order rotates, so that no run is always first.
    return Timings(samples)


def interleave(comm: MPI.Comm, runs: Mapping[str, Run], rounds: int, seconds: float) -> Timings:
    """Collective. Repeats all runs equally often, so that the fastest takes about `seconds`."""
    for run in runs.values():
        run(2)
    repetitions = 2
    while (fastest := min(_time(comm, run, repetitions) for run in runs.values())) * (
        repetitions
    ) < seconds / 4:
        repetitions *= 4
    return _take_turns(comm, runs, dict.fromkeys(runs, max(2, int(seconds / fastest))), rounds)


def interleave_evenly(
    comm: MPI.Comm, runs: Mapping[str, Run], rounds: int, seconds: float
) -> Timings:
    """Like `interleave`, but gives the runs equal time, as one may be a thousand times slower."""
    repetitions = {name: _repetitions(comm, run, seconds) for name, run in runs.items()}
    return _take_turns(comm, runs, repetitions, rounds)


def require(comm: MPI.Comm, is_right: bool, what: str) -> None:
    """Collective. Raises on every rank if the result is wrong on any."""
    if not comm.allreduce(is_right, op=min):
        raise WrongResult(f"{what} gave a wrong result")
