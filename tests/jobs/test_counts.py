"""What runs out as a program makes more of something. Each test follows its ranks' program."""

import threading
from pathlib import Path

import numpy as np
import pytest
from harness.launch import MPIS, run_function

import mpistream as ms


def make_until(error, words, make):
    made = []
    with pytest.raises(error, match=words):  # noqa: PT012
        while True:
            made.append(make())
    return made


def assert_sums(comm, algorithm="auto"):
    data = np.ones(4)
    with comm.allreduce_init(data, data, algorithm=algorithm) as request, ms.Queue() as queue:
        ms.match(request)
        queue.enqueue(request)
    assert (data == comm.size).all()


def matched_library_barrier(comm):
    request = comm.barrier_init("mpi")
    ms.match(request)
    return request


def use_up_mpichs_communicators():
    from mpi4py import MPI

    words = r"MPI has no communicator left: this rank has \d+ Comms.* MPICH has 2048"
    comms = make_until(ms.UsageError, words, ms.Comm)
    most = len(comms)
    assert most == 681
    assert_sums(comms[0])
    # Each of a Comm's communicators is in turn the one too many, and none is lost.
    spares = make_until(MPI.Exception, None, MPI.COMM_WORLD.Dup)
    left = len(spares)
    with pytest.raises(ms.UsageError, match=words):
        ms.select_gpu()
    while spares:
        with pytest.raises(ms.UsageError, match=words):
            ms.Comm()
        spares.pop().Free()
    assert len(make_until(ms.UsageError, words, lambda: matched_library_barrier(comms[0]))) == left

    for comm in comms[-5:]:
        comm.free()
    del comms[-10:], comm  # of which five are merely dropped
    assert_sums(comms[0], "mpi")
    comms += make_until(ms.UsageError, words, ms.Comm)
    assert len(comms) == most
    assert_sums(comms[-1])


def test_too_many_comms_are_refused_until_some_are_freed():
    assert run_function(use_up_mpichs_communicators, ranks=2) == (0, "", "")


def use_them_up_on_one_rank():
    from mpi4py import MPI

    is_short = MPI.COMM_WORLD.rank == 1
    own = make_until(MPI.Exception, None, MPI.COMM_SELF.Dup) if is_short else []
    for _ in range(4):
        with pytest.raises(ms.UsageError, match="MPI has no communicator left"):
            ms.Comm()
        if is_short:
            own.pop().Free()
    for comm in own:
        comm.Free()
    assert_sums(ms.Comm())


def test_a_shortage_on_one_rank_is_refused_on_all():
    assert run_function(use_them_up_on_one_rank, ranks=2) == (0, "", "")


def make_many_library_requests():
    comm = ms.Comm()
    words = r'this rank has 1 Comms, .* and 204\d requests with algorithm="mpi"'
    requests = make_until(ms.UsageError, words, lambda: matched_library_barrier(comm))
    with ms.Queue() as queue:
        queue.enqueue(requests[0], requests[-1])
    requests.pop().free()
    assert_sums(comm, "mpi")


def test_too_many_library_requests_are_refused_until_some_are_freed():
    assert run_function(make_many_library_requests, ranks=2) == (0, "", "")


def meet_our_own_limit():
    from mpistream._runtime import duplicates

    duplicates._MOST = 30  # the real one takes minutes to reach
    words = "a rank may hold at most 30 MPI communicators"
    comms = make_until(ms.UsageError, words, ms.Comm)
    assert len(comms) == 10
    comms.pop().free()
    assert len(make_until(ms.UsageError, words, lambda: matched_library_barrier(comms[0]))) == 3
    assert_sums(ms.Comm())


@pytest.mark.parametrize("mpi", MPIS)
def test_our_own_limit_comes_before_open_mpis(mpi):
    assert run_function(meet_our_own_limit, mpi=mpi, ranks=2) == (0, "", "")


def use_up_mappings():
    import mmap

    comm, data = ms.Comm(), np.zeros(1)
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    words = f"vm.max_map_count allows {limit}.*free some arrays, requests or queues"
    # Where the limit is a million, arrays would use up the memory first.
    ballast = [mmap.mmap(-1, 1) for _ in range(limit - 65530)]
    arrays = make_until(MemoryError, words, lambda: comm.zeros(1))
    assert len(ballast) + len(arrays) > limit - 4096
    with pytest.raises(MemoryError, match=f"cannot start a thread: .*{words}"):
        ms.Queue()
    with pytest.raises((MemoryError, ms.PeerError), match=f"{words}|rank . has freed its end"):
        ms.match(comm.send_init(data, comm.rank), comm.recv_init(data, comm.rank))
    with pytest.raises((MemoryError, ms.Error), match=words):
        ms.Comm()
    thread = threading.Thread(target=np.ones, args=[1 << 20])  # others still have room
    thread.start()
    thread.join()

    del arrays[-600:]
    queues = make_until(MemoryError, words, ms.Queue)
    assert len(queues) > 50
    for queue in queues:
        queue.free()
    arrays.clear()
    assert_sums(ms.Comm())


def test_mappings_run_out_with_room_to_spare():
    assert run_function(use_up_mappings, ranks=2) == (0, "", "")


def match_all_that_a_comm_may_have():
    comm, data = ms.Comm(), np.zeros(16_384)
    init = comm.recv_init if comm.rank else comm.send_init
    requests = [init(data[index : index + 1], 1 - comm.rank) for index in range(data.size)]
    ms.match(*requests)
    data[:] = 1 - comm.rank
    with ms.Queue() as queue:
        queue.enqueue(*requests)
    assert data.all()


@pytest.mark.parametrize("transport", ["shm", "proxy"])
def test_the_most_requests_match_and_run_at_once(transport):
    environment = {"MPISTREAM_TRANSPORT": transport}
    run_function(match_all_that_a_comm_may_have, ranks=2, environment=environment).output()
