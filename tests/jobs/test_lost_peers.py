"""Peers that are gone are told from peers that are late. Each test follows its ranks' program."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from harness.launch import run_function

import mpistream as ms


def match_with_a_rank_that_exits():
    comm, data = ms.Comm(), np.zeros(3)
    if comm.rank == 1:
        return
    with pytest.raises(ms.PeerError, match=r"from rank 1, tag 4: rank 1 .* exiting"):
        ms.match(comm.recv_init(data, 1, tag=4))
    with pytest.raises(ms.PeerError, match=r"all-reduce.*rank 1 .* exiting"):
        ms.match(comm.allreduce_init(data, data))
    print("told")


def test_a_match_with_a_rank_that_has_exited_does_not_wait_for_the_timeout():
    assert run_function(match_with_a_rank_that_exits, ranks=2).output() == "told\n"


def wait_for_a_late_rank_and_a_stopped_one():
    comm = ms.Comm(transport="proxy")
    pid = comm.mpi.bcast(os.getpid(), root=1)
    init = comm.send_init if comm.rank else comm.recv_init
    late, stopped = (init(np.zeros(1), 1 - comm.rank, tag) for tag in (1, 2))
    ms.match(late, stopped)
    if comm.rank == 0:
        os.environ["MPISTREAM_TIMEOUT"] = "0.2"
        for request, error, words in [
            (late, ms.Timeout, "tag 1, step 1: rank 1 has not sent"),
            (stopped, ms.PeerError, "tag 2, step 1: rank 1 does not answer"),
        ]:
            queue = ms.Queue()
            queue.enqueue_start(request)
            queue.enqueue_wait(request)
            with pytest.raises(error, match=words):
                queue.synchronize()
            os.kill(pid, signal.SIGSTOP if request is late else signal.SIGCONT)
        del os.environ["MPISTREAM_TIMEOUT"]
    done = comm.mpi.Ibarrier()
    while not done.Test():
        time.sleep(0.01)


def test_across_a_network_a_late_rank_is_a_timeout_and_a_silent_one_a_peer_error():
    run_function(wait_for_a_late_rank_and_a_stopped_one, ranks=2).output()


def meet_another_version():
    from mpistream._runtime import context

    if context.MPI.COMM_WORLD.rank == 1:
        context.__version__ = "99.0"
    with pytest.raises(ms.MatchError, match=r"rank 0 has mpistream .* rank 1 has mpistream 99\.0"):
        ms.Comm()


def test_another_version_is_refused_by_name():
    run_function(meet_another_version, ranks=2).output()


def print_modes_of_shared_memory():
    kept = ms.Comm().zeros(10)
    files = [
        path
        for path in Path("/proc/self/fd").iterdir()
        if "memfd:mpistream" in os.path.realpath(path)
    ]
    print(*(oct(path.stat().st_mode & 0o777) for path in files), len(kept))


def test_shared_memory_is_private_to_the_user():
    assert run_function(print_modes_of_shared_memory).output() == "0o600 10\n"


def make_too_much():
    comm = ms.Comm()
    with pytest.raises(ms.UsageError, match="at most 1 TiB"):
        comm.send_init(np.broadcast_to(np.uint8(0), (2**20, 2**20 + 1)), 0)
    data = np.zeros(1)
    requests = [comm.send_init(data, 0) for _ in range(16_384)]
    with pytest.raises(ms.UsageError, match="at most 16384 requests"):
        comm.send_init(data, 0)
    requests.pop().free()
    comm.send_init(data, 0)


def test_the_limits_are_refused_by_name():
    run_function(make_too_much, ranks=1).output()
