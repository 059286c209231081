"""Threads, forks, the collector and the process's limits, around collectives in flight.

Each test follows the program that its ranks run.
"""

import contextlib
import gc
import multiprocessing
import os
import queue as mailboxes
import re
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import pytest

import mpistream as ms
from soak import streams
from soak.launches import on_two_ranks, say


def in_flight(comm, delay):
    """Collectives that rank 0 starts late. Gives the objects, and the arrays that become 3."""
    queue, sent = ms.Queue(), np.full(20_000, comm.rank + 1.0)
    results = [comm.zeros(20_000), np.zeros(20_000), np.zeros(20_000)]
    requests = [
        comm.allreduce_init(sent, results[0], algorithm="ring"),
        comm.allreduce_init(sent, results[1], algorithm="mpi"),
        comm.alltoallv_init(np.full(20_000, 3.0), results[2]),
    ]
    ms.match(*requests)
    requests[-1].set_counts([10_000, 10_000])
    queue.enqueue_kernel(time.sleep, delay * (comm.rank == 0))
    queue.enqueue_start(*requests)
    queue.enqueue_wait()
    return [queue, *requests], results


def are_right(results):
    return bool((np.array(results) == 3).all())


def fork_and_then_finalize():
    from mpi4py import MPI

    comm = ms.Comm()
    objects, results = in_flight(comm, delay=0.2)

    def in_child():
        with pytest.raises(ms.UsageError, match="fork"):
            objects[0].synchronize()
        for thing in (*objects, comm):
            thing.free()
        objects.clear()
        results.clear()
        gc.collect()

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join()
    more, later_results = in_flight(comm, delay=0.1)
    MPI.Finalize()
    for thing in (*objects, *more, comm):
        thing.free()
    say(child=child.exitcode, are_right=are_right(results + later_results))


@pytest.mark.parametrize("row", ["mpich-shm", "openmpi-proxy"])
def test_fork_and_finalize_leave_collectives_in_flight_unharmed(row):
    assert (
        on_two_ranks(row, fork_and_then_finalize).reports == [{"child": 0, "are_right": True}] * 2
    )


def collect_everywhere():
    from mpi4py import MPI

    random, doomed = Random(MPI.COMM_WORLD.rank), mailboxes.SimpleQueue()

    def drop_until_none():
        while doomed.get():
            gc.collect(0)

    dropper = threading.Thread(target=drop_until_none, daemon=True)
    dropper.start()
    gc.freeze()  # which makes collections quick
    pending = []
    with ms.Queue() as collector:
        for _ in range(30):
            comm = ms.Comm()
            objects, results = in_flight(comm, delay=0.002)
            pending.append((objects[0].enqueue_event(), results))
            objects.append(comm)
            del comm
            random.shuffle(objects)
            gc.set_threshold(random.choice([1, 10, 700]))
            while objects:
                holder, way = [objects.pop()], random.choice(["thread", "kernel", "cycle"])
                if way == "thread":
                    doomed.put(holder)
                else:
                    holder.append(holder)
                del holder
                if way == "kernel":
                    collector.enqueue_kernel(gc.collect)
    doomed.put(None)
    for event, _ in pending:
        event.wait()
    say(are_right=all(are_right(results) for _, results in pending))


@pytest.mark.parametrize("row", ["mpich-shm", "mpich-proxy"])
def test_objects_may_be_collected_in_any_order_on_any_thread(row):
    assert on_two_ranks(row, collect_everywhere).reports == [{"are_right": True}] * 2


def run_programs_on_threads(count):
    from mpi4py import MPI

    from soak import programs
    from soak.execution import Execution

    def run(first, mpi):
        with ms.Comm(mpi) as comm:
            for seed in range(first, first + count):
                program = programs.entangled(seed, mpi.size)
                execution = Execution(program, streams.Host(), [mpi])
                execution.open([comm])
                execution.run(program.phases)
                execution.close()
                say(checked=execution.verify().total())

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(run, [0, 100, 200], [MPI.COMM_WORLD.Dup() for _ in range(3)]))


@pytest.mark.parametrize("row", ["mpich-shm", "mpich-proxy"])
def test_threads_run_random_programs_side_by_side(row):
    assert len(on_two_ranks(row, run_programs_on_threads, 4).reports) == 2 * 3 * 4


def record_beside_a_busy_thread():
    from mpi4py import MPI

    sys.setswitchinterval(1e-5)

    def make_and_free():
        with ms.Comm(MPI.COMM_SELF) as comm:
            for step in range(300):
                arrays = np.zeros((2, 100))
                pair = comm.send_init(arrays[0], 0, ready=True), comm.recv_init(arrays[1], 0)
                ms.match(*pair)
                arrays[0] = step
                for request in pair:
                    request.free()

    with ThreadPoolExecutor(1) as threads, ms.Queue() as queue:
        other, recordings = threads.submit(make_and_free), 0
        while not other.done():
            with queue.record():
                recordings += 1
        other.result()
    say(has_recorded=recordings > 0)


def test_a_recording_leaves_another_threads_requests_alone():
    reports = on_two_ranks("mpich-shm", record_beside_a_busy_thread).reports
    assert reports == [{"has_recorded": True}] * 2


@contextlib.contextmanager
def exhausted(name):
    """Leaves the process no descriptor, or little address space, or no room in any file."""
    kind = getattr(resource, f"RLIMIT_{name}")
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit = pages * os.sysconf("SC_PAGE_SIZE") + (4 << 20) if name == "AS" else 0
    original = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, original[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, original)


def meet_limits():
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.rank
    ms.Comm(MPI.COMM_SELF).free()  # importing takes descriptors

    def attempt(name, limit, call):
        """Only rank 0 is short."""
        error = None
        with exhausted(limit) if rank == 0 else contextlib.nullcontext():
            try:
                call()
            except (ms.Error, MemoryError) as caught:
                error = f"{type(caught).__name__}: {caught}"
        say(case=f"{name} {limit} {rank}", error=error)
        MPI.COMM_WORLD.Barrier()

    def exchange(request):
        with request, ms.Queue() as queue:
            ms.match(request)
            queue.enqueue_start(request)
            queue.enqueue_wait()

    def from_rank_0(buffer):
        return comm.recv_init(buffer, 0) if rank else comm.send_init(buffer, 1)

    attempt("Comm", "NOFILE", partial(ms.Comm, transport="shm"))
    comm = ms.Comm()
    large, private = comm.zeros(4 << 20), np.zeros(100_000)
    attempt("Queue", "AS", lambda: [ms.Queue() for _ in range(20)])
    for limit in ("AS", "FSIZE"):
        attempt("zeros", limit, partial(comm.zeros, 4 << 20))
    attempt("send", "AS", partial(exchange, from_rank_0(large)))
    attempt("all-reduce", "FSIZE", lambda: exchange(comm.allreduce_init(private, private)))

    objects, results = in_flight(comm, delay=0)
    objects[0].synchronize()
    assert are_right(results)


def test_a_limit_of_the_process_is_an_error_on_the_ranks_concerned():
    lines = on_two_ranks("mpich-shm", meet_limits).reports
    errors = {line["case"]: line["error"] for line in lines if line["error"]}
    expected = {
        "Comm NOFILE 0": "TransportError: .*rank 0.*Too many open files",
        "Comm NOFILE 1": "TransportError: .*rank 0.*Too many open files",
        # Which of the two runs out first depends on what the allocator has kept.
        "Queue AS 0": "MemoryError: cannot (start a thread|get .* for a queue) .see ulimit",
        "zeros AS 0": "MemoryError: cannot get 33554432 bytes",
        "zeros FSIZE 0": "MemoryError: cannot get 33554432 bytes",
        "send AS 0": "MemoryError: send to rank 1",
        "send AS 1": "PeerError: receive from rank 0",
        "all-reduce FSIZE 0": "Error: .*shared memory",
        "all-reduce FSIZE 1": "Error: .*rank 0",
    }
    assert errors.keys() == expected.keys(), errors
    for case, error in errors.items():
        assert re.search(expected[case], error), f"{case}: {error}"
