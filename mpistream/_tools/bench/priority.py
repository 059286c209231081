"""The round trip of a small message, while a bulk transfer of our own is on the same link."""

import argparse
import statistics
import time
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import job
from mpistream._tools.bench.support.timing import replaying, require
from mpistream._tools.tables import Rows

_LEGEND = """\
Round trip of 8 bytes through the proxy, while a bulk transfer is on its way to the same rank.
  idle   with no transfer
  equal  the two Comms have one priority
  low    the transfer's Comm has priority="low"
`bulk_low/equal` is what that costs the transfer."""


class _Urgent:
    def __init__(self, comm: ms.Comm) -> None:
        self._comm, self._queue, self._word = comm, ms.Queue(), np.zeros(1, np.int64)
        peer = 1 - comm.rank
        self._legs = [comm.send_init(self._word, peer), comm.recv_init(self._word, peer)]
        ms.match(*self._legs)

    def round_trip(self, after: float) -> float:
        """Sleeps for `after` seconds first. The returned time is valid only on rank 0."""
        is_first = self._comm.rank == 0
        time.sleep(after if is_first else 0)
        stamp = self._word[0] = time.perf_counter_ns() if is_first else 0
        for request in self._legs if is_first else reversed(self._legs):
            self._queue.enqueue(request)
        self._queue.synchronize()
        return (time.perf_counter_ns() - int(stamp)) / 1e9


class _Bulk:
    def __init__(self, comm: ms.Comm, nbytes: int) -> None:
        self._comm, self._queue, self._data = comm, ms.Queue(), np.zeros(nbytes, np.uint8)
        init = comm.send_init if comm.rank == 0 else comm.recv_init
        request = init(self._data, 1 - comm.rank)
        ms.match(request)
        replaying(self._queue, request)(2)
        with self._queue.record() as self._graph:
            self._queue.enqueue(request)

    def time_with(self, urgent: _Urgent | None, after: float, stamp: int) -> tuple[float, float]:
        """Returns the seconds of the transfer, and of a round trip in the middle of it."""
        self._data.fill(stamp if self._comm.rank == 0 else 0)
        self._comm.mpi.Barrier()
        began = time.perf_counter()
        self._queue.enqueue_graph(self._graph)
        trip = urgent.round_trip(after) if urgent else 0.0
        self._queue.synchronize()
        seconds = max(self._comm.mpi.allgather(time.perf_counter() - began))
        require(self._comm.mpi, bool((self._data == stamp).all()), "the bulk transfer")
        return seconds, trip


def _measure(world: ms.Comm, options: argparse.Namespace) -> Rows:
    normal = ms.Comm(world.mpi, transport="proxy")
    low = ms.Comm(world.mpi, transport="proxy", priority="low")
    urgent = _Urgent(normal)
    for nbytes in options.sizes:
        bulks = {"equal": _Bulk(normal, nbytes), "low": _Bulk(low, nbytes)}
        usual, _ = bulks["equal"].time_with(None, 0, stamp=255)
        idle: list[float] = []
        samples: dict[str, list[tuple[float, float]]] = {name: [] for name in bulks}
        for number in range(options.rounds):
            after = usual * (0.2 + 0.4 * number / options.rounds)
            idle.append(urgent.round_trip(0.001))
            for name, bulk in bulks.items():
                samples[name].append(bulk.time_with(urgent, after, stamp=1 + number % 254))

        row = {"bytes": nbytes, "idle_us": 1e6 * statistics.median(idle)}
        times = {name: np.array(pairs).T for name, pairs in samples.items()}
        for name, (_, trips) in times.items():
            row |= {f"{name}_us": 1e6 * np.median(trips), f"{name}_worst_us": 1e6 * trips.max()}
        bulk_ratio, trip_ratio = np.median(times["low"] / times["equal"], axis=1)
        yield row | {"low/equal": trip_ratio, "bulk_low/equal": bulk_ratio}


def add_parser(benchmarks: Any) -> None:
    summary = "an urgent message behind a bulk one"
    parser = job.add_parser(benchmarks, "priority", summary, _LEGEND, _measure, ranks=2)
    parser.option("--sizes", parsing.sizes, "4M", "of the transfer, in bytes")
