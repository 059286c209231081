"""What a program pays when it is ported one call at a time, with no graph."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools.bench.support import job
from mpistream._tools.bench.support.racing import Entry, race
from mpistream._tools.bench.support.timing import Run, require
from mpistream._tools.tables import Row, Rows

_LEGEND = """\
Times with no graph. Each all-reduce is of one float64, which a Numba kernel rewrites first.
  bind          the process's first enqueue_kernel, of a compiled kernel
  step          a kernel, an all-reduce and synchronize
  life-cycle    the same, with the request's init, match and free
  match-...     match of 10,000 requests; the baseline is that of 1,000
The baseline of a step and of a life cycle is the same kernel, and mpi4py's Allreduce."""
_SAMPLE_SECONDS = 0.02
_FEW, _MANY, _MOST_MATCH_ROUNDS = 1000, 10_000, 3


def _row(work: str, ours: float, baseline: float, ratio: float) -> Row:
    return {"work": work, "ours_us": ours, "baseline_us": baseline, "ours/baseline": ratio}


def _count(value: Any) -> None:
    value[0] += 1


def _steps(comm: ms.Comm, queue: ms.Queue, rounds: int) -> Rows:
    import numba

    count, send, recv = numba.njit(_count), np.zeros(1), np.zeros(1)
    count(send)
    began = time.perf_counter()
    queue.enqueue_kernel(count, send)
    seconds = comm.mpi.allreduce(time.perf_counter() - began, op=max)
    queue.synchronize()
    yield _row("bind", 1e6 * seconds, np.nan, np.nan)

    ms.match(request := comm.allreduce_init(send, recv))
    allreduce = comm.mpi.Allreduce

    def step(times: int) -> None:
        for _ in range(times):
            queue.enqueue_kernel(count, send)
            queue.enqueue(request)
            queue.synchronize()

    def life_cycle(times: int) -> None:
        for _ in range(times):
            with comm.allreduce_init(send, recv) as once:
                ms.match(once)
                queue.enqueue_kernel(count, send)
                queue.enqueue(once)
                queue.synchronize()

    def mpi4py(times: int) -> None:
        for _ in range(times):
            count(send)
            allreduce(send, recv)

    def entry(run: Run) -> Entry:
        def is_right() -> bool:
            send[0] = comm.rank
            run(2)
            return bool(recv[0] == sum(range(comm.size)) + 2 * comm.size)

        return Entry(run, is_right)

    ours = {"step": entry(step), "life-cycle": entry(life_cycle)}
    timings = race(comm, "a step", ours, {"mpi4py": lambda: entry(mpi4py)}, rounds, _SAMPLE_SECONDS)
    for name in ours:
        own, baseline = map(timings.microseconds, (name, "mpi4py"))
        yield _row(name, own, baseline, timings.ratio(name, "mpi4py"))


def _match(comm: ms.Comm, queue: ms.Queue, count: int, init: Callable[..., ms.Request]) -> float:
    sent, received = np.arange(1.0, count + 1)[:, None], np.zeros((count, 1))
    requests = list(map(init, sent, received))
    comm.mpi.Barrier()
    began = time.perf_counter()
    ms.match(*requests)
    seconds = float(comm.mpi.allreduce(time.perf_counter() - began, op=max))
    queue.enqueue(*requests)
    queue.synchronize()
    require(comm.mpi, comm.rank == 0 or np.array_equal(sent, received), "a large match")
    for request in requests:
        request.free()
    return 1e6 * seconds


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    inits: dict[str, Callable[..., ms.Request]] = {
        "match-sends": lambda a, b: comm.recv_init(b, 0) if comm.rank else comm.send_init(a, 1),
        "match-reduces": lambda a, b: comm.allreduce_init(a, b, "max"),
    }
    with ms.Queue() as queue:
        yield from _steps(comm, queue, options.rounds)
        for name, init in inits.items():
            pairs = [
                [_match(comm, queue, count, init) for count in (_MANY, _FEW)]
                for _ in range(min(options.rounds, _MOST_MATCH_ROUNDS))
            ]
            many, few = map(statistics.median, zip(*pairs, strict=True))
            yield _row(name, many, few, many / few)


def add_parser(benchmarks: Any) -> None:
    job.add_parser(benchmarks, "everyday", "steps with no graph", _LEGEND, _measure, ranks=2)
