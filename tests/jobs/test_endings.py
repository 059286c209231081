"""How a job ends. Each test follows the program that its ranks run."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from harness.launch import MPIS, run_function

import mpistream as ms

each_mpi = pytest.mark.parametrize("mpi", MPIS)


def matched_one_way(comm, buffer):
    request = comm.send_init(buffer, 1) if comm.rank == 0 else comm.recv_init(buffer, 0)
    ms.match(request)
    return request


def shared_files():
    """The names of what this process has open, has mapped as shared, or has in TMPDIR."""
    maps = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    return {
        *(fields[-1] for fields in maps if fields[1].endswith("s")),
        *map(os.path.realpath, Path("/proc/self/fd").iterdir()),
        *map(str, Path(os.environ["TMPDIR"]).iterdir()),
    }


def list_files_and_end(how, folder):
    from mpi4py import MPI

    MPI.COMM_WORLD.Barrier()
    of_mpi = shared_files()
    comm, queue = ms.Comm(), ms.Queue()
    requests = [matched_one_way(comm, make(100_000)) for make in (comm.zeros, np.zeros)]
    queue.enqueue_start(*requests)
    queue.enqueue_wait()
    queue.synchronize()
    Path(folder, str(comm.rank)).write_text("\n".join(shared_files() - of_mpi))
    comm.mpi.Barrier()
    if how == "exception":
        raise KeyError
    if how == "sigkill":
        os.kill(os.getpid(), signal.SIGKILL)


@each_mpi
@pytest.mark.parametrize("how", ["return", "exception", "sigkill"])
def test_no_file_is_left_behind(mpi, how, tmp_path):
    # MPI's own files are not ours to remove, so this follows those that the ranks gain later.
    outcome = run_function(list_files_and_end, how, str(tmp_path), mpi=mpi, ranks=2)
    assert (outcome.status == 0) == (how == "return"), outcome.stderr
    names = [name for rank in "01" for name in (tmp_path / rank).read_text().splitlines()]
    assert names
    assert not [
        name for name in names if name.startswith(("/dev/shm", "/tmp")) and "(deleted)" not in name
    ]


def one_rank_fails(how, others):
    comm, queue = ms.Comm(), ms.Queue()
    request = matched_one_way(comm, np.zeros(1))
    if comm.rank == 0:
        if how == "raise":
            raise ZeroDivisionError
        queue.enqueue_kernel(divmod, 1, 0)
        if how == "dropped":
            time.sleep(0.2)  # so that the queue has failed by the time that it is collected
    elif others == "synchronize":
        queue.enqueue_start(request)
        queue.enqueue_wait()
        queue.synchronize()
    else:
        comm.mpi.Barrier()


@each_mpi
@pytest.mark.parametrize(
    ("how", "others"),
    [("raise", "synchronize"), ("raise", "barrier"), ("kernel", "barrier"), ("dropped", "barrier")],
)
def test_an_uncaught_exception_on_one_rank_ends_the_job(mpi, how, others):
    outcome = run_function(one_rank_fails, how, others, mpi=mpi, ranks=2, timeout=20)
    assert outcome.status != 0
    assert "ZeroDivisionError" in outcome.stderr


def leave_work_queued(how):
    from mpi4py import MPI

    comm, queue = ms.Comm(), ms.Queue()
    buffer = np.full(200_000, 5 - comm.rank)
    request = matched_one_way(comm, buffer)
    queue.enqueue_kernel(time.sleep, 0.2)
    queue.enqueue_start(request)
    if comm.rank == 1 or how != "no-wait":
        queue.enqueue_wait()
    if comm.rank == 1:
        queue.enqueue_kernel(lambda: print(buffer.min()))
    if how == "finalize":
        MPI.Finalize()
        assert (buffer == 5).all()
        with pytest.raises(ms.UsageError, match="finalized"):
            comm.send_init(buffer, 0)


@each_mpi
@pytest.mark.parametrize("how", ["exit", "finalize", "no-wait"])
def test_queued_work_drains(mpi, how):
    assert run_function(leave_work_queued, how, mpi=mpi, ranks=2, timeout=20).output() == "5\n"


def fail_a_kernel_and_exit():
    ms.Queue().enqueue_kernel(lambda: (time.sleep(0.1), 1 / 0))


def test_a_failure_at_exit_is_an_error_without_a_comm_too():
    outcome = run_function(fail_a_kernel_and_exit)
    assert "ZeroDivisionError" in outcome.stderr
    assert outcome.status != 0


def interrupt(call):
    """Nothing else will end the call."""
    timer = threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT])
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        timer.start() or call()
    assert time.monotonic() - began < 2


def interrupt_each_blocking_call():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    comm = ms.Comm()
    silent = [matched_one_way(comm, np.zeros(1)) for _ in range(6)]
    grid, spare = ms.Grid(comm, 4), comm.mpi.Dup()

    def stuck_queue():
        queue = ms.Queue()
        queue.enqueue_start(silent.pop())
        queue.enqueue_wait()
        return queue

    def fill_the_backlog(queue):
        while True:
            queue.enqueue_start(*silent)
            queue.enqueue_wait()

    if comm.rank == 1:
        interrupt(lambda: ms.match(comm.recv_init(np.zeros(1), 0, tag=1)))
        interrupt(ms.imatch(comm.recv_init(np.zeros(1), 0, tag=2)).wait)
        interrupt(stuck_queue().synchronize)
        interrupt(stuck_queue().enqueue_event().wait)
        interrupt(stuck_queue().free)
        queue = stuck_queue()
        interrupt(lambda: fill_the_backlog(queue))
        queue.abort()
        with ms.Queue() as queue:
            queue.enqueue_kernel((gate := threading.Event()).wait)
            interrupt(queue.synchronize)
            gate.set()
        interrupt(lambda: grid.collect(grid.zeros()))
        interrupt(lambda: ms.Comm(spare))
        print("all interrupted")
        raise KeyboardInterrupt
    time.sleep(60)


@each_mpi
def test_ctrl_c_interrupts_each_blocking_call_and_ends_the_job(mpi):
    outcome = run_function(interrupt_each_blocking_call, mpi=mpi, ranks=2, timeout=30)
    assert "all interrupted" in outcome.stdout, outcome.stderr
    assert outcome.status != 0


def abort_a_long_kernel_and_leave():
    comm, queue, entered = ms.Comm(), ms.Queue(), threading.Event()
    queue.enqueue_kernel(lambda: (entered.set(), time.sleep(2)))
    queue.enqueue_start(matched_one_way(comm, np.zeros(1)))
    entered.wait()
    queue.abort()


def test_a_job_ends_once_an_aborted_kernel_has():
    assert run_function(abort_a_long_kernel_and_leave, ranks=2, timeout=30).status == 0
