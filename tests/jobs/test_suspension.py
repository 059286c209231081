"""A job that is stopped for longer than its time-out goes on. Each test follows its program."""

import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import gpu_double
from harness.launch import run_function

import mpistream as ms

TIMEOUT = 3


def suspend(pids):
    """Until well after the time-out, by a process that is not of the job."""
    ranks = " ".join(map(str, pids))
    script = f"kill -STOP {ranks}; sleep {TIMEOUT + 1}; kill -CONT {ranks}"
    subprocess.run(["sh", "-c", script], check=True)


def outlast_a_suspension(make_calls):
    """Rank 0 waits in every call at once, and rank 1 joins them after the suspension."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    pids, calls = world.allgather(os.getpid()), make_calls(world)
    world.Barrier()
    if world.rank == 1:
        time.sleep(0.5)
        suspend(pids)
        time.sleep(0.3)
    with ThreadPoolExecutor(len(calls)) as threads:
        for result in [threads.submit(call) for call in calls]:
            result.result()


def with_timeout():
    os.environ["MPISTREAM_TIMEOUT"] = str(TIMEOUT)


def host_calls(world):
    comms = [ms.Comm() for _ in range(5)]
    grid, spare, data = ms.Grid(comms[0], 4), world.Dup(), np.zeros(2)
    counted = comms[1].alltoallv_init(data, np.zeros(2))
    barriers = [comms[2].barrier_init(name) for name in ("auto", "auto", "auto", "mpi")]
    ms.match(counted, *barriers)
    with_timeout()

    def run(request, steps=1, **timeout):
        with ms.Queue() as queue:
            for _ in range(steps):
                queue.enqueue(request)
            queue.synchronize(**timeout)

    return [
        lambda: ms.Comm(spare),
        lambda: grid.collect(grid.zeros()),
        lambda: counted.set_counts([1, 1]),
        lambda: ms.match(comms[3].barrier_init()),
        lambda: ms.Mesh(comms[4], {}, {}),
        lambda: run(barriers[0]),
        lambda: run(barriers[1], timeout=TIMEOUT),
        lambda: run(barriers[2], steps=33_000),  # which fills the backlog
        lambda: run(barriers[3]),
    ]


def wait_in_every_call():
    outlast_a_suspension(host_calls)


@pytest.mark.parametrize(("mpi", "transport"), [("mpich", "shm"), ("openmpi", "proxy")])
def test_every_wait_outlasts_it(mpi, transport):
    environment = {"MPISTREAM_TRANSPORT": transport}
    run_function(wait_in_every_call, mpi=mpi, ranks=2, environment=environment).output()


def gpu_calls(_):
    from harness import gpu_context

    gpu_context.prepare()
    import cupy

    barrier = ms.Comm().barrier_init()
    ms.match(barrier)
    with ms.Queue(cupy.cuda.Stream(non_blocking=True)) as queue:
        queue.enqueue(barrier)
    with_timeout()
    queue = ms.Queue(cupy.cuda.Stream(non_blocking=True))
    return [lambda: (queue.enqueue(barrier), queue.free())]


def wait_on_a_gpu():
    outlast_a_suspension(gpu_calls)


@pytest.mark.usefixtures("gpu_double_build")
def test_a_gpus_wait_outlasts_it():
    run_function(wait_on_a_gpu, ranks=2, environment=gpu_double.environment("cuda")).output()


def exit_behind_an_aborted_kernel():
    comm, queue, entered = ms.Comm(), ms.Queue(), threading.Event()
    barrier = comm.barrier_init()
    ms.match(barrier)

    def kernel():
        entered.set()
        time.sleep(1.5)  # by when the exit is waiting for it
        suspend([os.getpid()])
        time.sleep(0.3)

    queue.enqueue_kernel(kernel)
    queue.enqueue(barrier)
    entered.wait()
    queue.abort()
    with_timeout()


def test_the_exit_outlasts_it():
    assert run_function(exit_behind_an_aborted_kernel) == (0, "", "")


def stay_stuck():
    comm = ms.Comm()
    receive, _ = pair = comm.recv_init(np.zeros(1), 0), comm.send_init(np.zeros(1), 0)
    ms.match(*pair)
    with_timeout()
    queue = ms.Queue()
    queue.enqueue(receive)
    suspend([os.getpid()])
    with pytest.raises(ms.Timeout, match="stuck for 3 s"):
        queue.synchronize()


def test_a_wait_that_is_stuck_still_times_out():
    run_function(stay_stuck).output()
