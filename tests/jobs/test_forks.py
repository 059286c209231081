"""Nothing that a child does reaches its parent. Each test follows its ranks' program."""

import ctypes
import gc
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
from harness.launch import MPIS, run_function

import mpistream as ms

each_mpi = pytest.mark.parametrize("mpi", MPIS)
MIB = 1 << 20


class Child:
    """Forks at once, and runs `body` when it is told to."""

    def __init__(self, body, fork=os.fork):
        gate, self._gate = os.pipe()
        self.pid = fork()
        if self.pid == 0:
            try:
                os.read(gate, 1)
                body()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)

    def run(self):
        os.write(self._gate, b".")
        assert os.waitpid(self.pid, 0)[1] == 0


def exchange_once(comm):
    """Through memory that peers write directly."""
    total = comm.zeros(50_000)
    request = comm.allreduce_init(np.ones(50_000), total)
    ms.match(request)

    def exchange():
        total[:] = 0
        with ms.Queue() as queue:
            queue.enqueue(request)
        assert (total == comm.size).all()

    return request, exchange


def change_arrays_on_both_sides():
    comm = ms.Comm()
    data = np.ones(1000, np.float32)
    compressed = comm.allreduce_init(data, data, compressor=ms.compression.TopK(0.1))
    _, exchange = exchange_once(comm)
    arrays = [
        *(comm.zeros(size) for size in (1, 1000, 3 * MIB + 1)),
        comm.empty((5, 7), np.int8)[::2],
        ms.Grid(comm, (8, 8)).zeros(),
        compressed.residual,
    ]
    untouched, doomed = comm.zeros(MIB), [comm.zeros(MIB)]

    def fill(value):
        for array in arrays + doomed:
            array[...] = value

    def holds(value):
        return all((array == value).all() for array in arrays + doomed)

    def in_child(value):
        assert holds(value)
        assert not untouched.any()
        fill(9)
        Child(lambda: fill(8)).run()
        own = comm.zeros(MIB)
        assert holds(9)
        assert not own.any()
        own[:] = untouched[:] = 7
        arrays.clear()
        gc.collect()
        assert (own == 7).all()

    fill(1)
    first = Child(lambda: in_child(1))
    fill(2)
    second = Child(lambda: in_child(2), fork=ctypes.PyDLL(None).fork)  # as a library would
    fill(3)
    doomed.clear()
    later = comm.zeros(MIB)
    first.run()
    second.run()
    assert holds(3)
    assert not untouched.any()
    assert not later.any()
    exchange()


@each_mpi
def test_a_child_has_the_arrays_as_they_were_at_the_fork(mpi):
    assert run_function(change_arrays_on_both_sides, mpi=mpi, ranks=2) == (0, "", "")


def load_in_workers():
    import torch

    comm = ms.Comm()
    tensor = comm.zeros(100_000, torch.float32, like=torch.empty(0)).fill_(1)

    class Spoiler(torch.utils.data.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, _):
            seen = tensor.sum().item()
            tensor.fill_(9)
            return seen

    loader = torch.utils.data.DataLoader(Spoiler(), num_workers=2, multiprocessing_context="fork")
    print([batch.item() for batch in loader], tensor.sum().item())


def test_the_workers_of_a_data_loader_change_only_their_own_tensors():
    assert run_function(load_in_workers, ranks=1).output() == "[100000.0, 100000.0] 100000.0\n"


def end_children_in_every_way(has_comm):
    from mpi4py import MPI

    comm = ms.Comm() if has_comm else None
    kept = comm and exchange_once(comm)
    statuses = []
    for way in ("return", SystemExit(5), KeyError(), KeyboardInterrupt(), "exit", "kill"):
        if (pid := os.fork()) == 0:
            sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
            if way == "exit":
                ctypes.CDLL(None).exit(0)
            if way == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if way == "return":
                return
            raise way
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    assert statuses == [0, 5, 1, -signal.SIGINT, 0, -signal.SIGKILL]
    assert MPI.COMM_WORLD.allreduce(1) == 2
    _, exchange = kept or exchange_once(ms.Comm())
    exchange()


@each_mpi
@pytest.mark.parametrize("has_comm", [False, True])
def test_a_child_may_end_in_any_way(mpi, has_comm):
    assert run_function(end_children_in_every_way, has_comm, mpi=mpi, ranks=2) == (0, "", "")


def communicate_in_a_child():
    comm, data = ms.Comm(), np.zeros(2)
    grid, (request, exchange) = ms.Grid(comm, 4), exchange_once(comm)
    unmatched, counted = comm.send_init(data, 0), comm.alltoallv_init(data, np.zeros(2))
    ms.match(counted)

    def in_child():
        for call in [
            ms.Comm,
            ms.select_gpu,
            comm.barrier_init,
            lambda: comm.send_init(data, 0),
            lambda: ms.match(unmatched),
            lambda: ms.Queue().enqueue(request),
            lambda: counted.set_counts([1, 1]),
            lambda: grid.collect(grid.zeros()),
            lambda: ms.Mesh(comm, {}, {}),
        ]:
            with pytest.raises(ms.UsageError, match="a forked child is not a rank"):
                call()
        with ms.Queue() as queue:
            queue.enqueue_kernel(data.fill, 4)
        assert (data == 4).all()
        comm.free()

    if comm.rank == 0:
        Child(in_child).run()
    exchange()
    assert list(counted.set_counts([1, 1])) == [1, 1]


@pytest.mark.parametrize("transport", ["shm", "proxy"])
def test_a_child_is_refused_all_communication(transport):
    environment = {"MPISTREAM_TRANSPORT": transport}
    assert run_function(communicate_in_a_child, ranks=2, environment=environment) == (0, "", "")


def hold_nothing_shared():
    comm = ms.Comm()
    kept = exchange_once(comm)

    def count_held():
        files = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
        return (Path("/proc/self/maps").read_text() + "".join(files)).count("memfd:mpistream")

    def in_child():
        assert count_held() == 0

    assert kept
    assert count_held() > 0
    Child(in_child).run()


def test_a_child_keeps_no_shared_memory_of_the_job_alive():
    run_function(hold_nothing_shared, ranks=2).output()


def private_bytes(pid="self"):
    """Its share of the memory that is in no file."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon"))


def measure_copies():
    comm = ms.Comm()
    ones, zeros = comm.zeros(128 * MIB, np.uint8), comm.zeros(128 * MIB, np.uint8)
    ones[:] = 1
    before = private_bytes()

    def peak():
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def spoil():
        assert ones[0] == 1
        ones[0] = 9

    first_peak = peak()
    subprocess.run("true", check=True)
    subprocess.run("true", check=True, preexec_fn=spoil)
    subprocess.run("true", check=True, start_new_session=True, close_fds=False)
    subprocess.run("true", check=True, user=os.getuid())
    os.system("true")
    os.waitpid(os.posix_spawnp("true", ["true"], {}), 0)
    spawned = multiprocessing.get_context("spawn").Process(target=int)
    spawned.start()
    spawned.join()
    assert peak() - first_peak < 32 * MIB
    assert ones[0] == 1

    children = [Child(int) for _ in range(4)]
    while private_bytes() > before + 4 * MIB:  # the parent lets go of its own copy
        time.sleep(0.05)
    in_all = private_bytes() + sum(private_bytes(child.pid) for child in children)
    assert ones.nbytes < in_all - before < ones.nbytes + zeros.nbytes / 2
    for child in children:
        child.run()


def test_forks_share_one_copy_and_new_programs_take_none():
    run_function(measure_copies, ranks=1).output()


def fork_without_memory():
    array = ms.Comm().zeros(256 * MIB, np.uint8)
    array[0] = 1
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 64 * MIB, resource.RLIM_INFINITY))
    if (pid := os.fork()) == 0:
        array[0] = 9
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), array[0])


def test_a_child_that_cannot_have_its_copy_says_so():
    outcome = run_function(fork_without_memory, ranks=1)
    assert outcome.output() == "1 1\n"
    assert "no memory is left for a forked child's copy" in outcome.stderr
