"""`leaver.py WHEN HOW CALL`: rank 0 leaves in some way, while the others are in some call."""

import argparse
import atexit
import contextlib
import ctypes
import os
import signal
import sys
import time
from sys import exit as exit_by_another_name

import numpy as np

import mpistream as ms

RANK = int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"])


def mpi():
    from mpi4py import MPI

    return MPI


def throw(error):
    raise error


def catch_an_exit_and_end():
    with contextlib.suppress(SystemExit):
        sys.exit(3)


def finalize_in_finally():
    try:
        sys.exit(3)
    finally:
        mpi().Finalize()


def leave_a_child(then):
    if os.fork() == 0:
        time.sleep(120)
    then()


WAYS = {
    "message": lambda: sys.exit("no such file"),
    "status": lambda: sys.exit(3),
    "alias": lambda: exit_by_another_name(3),
    "builtin": lambda: exit(3),
    "raise": lambda: throw(SystemExit(3)),
    "argparse": lambda: argparse.ArgumentParser().error("no such flag"),
    "exception": lambda: throw(KeyError("lost")),
    "interrupt": lambda: throw(KeyboardInterrupt()),
    "zero": lambda: sys.exit(0),
    "end": lambda: None,
    "caught": catch_an_exit_and_end,
    "finalize": lambda: mpi().Finalize(),
    "finally": finalize_in_finally,
    "atexit": lambda: (atexit.register(mpi().Finalize), sys.exit(3)),
    "_exit(0)": lambda: os._exit(0),
    "_exit(3)": lambda: os._exit(3),
    "exit(0)": lambda: ctypes.CDLL(None).exit(0),
    "signal": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "orphan": lambda: leave_a_child(lambda: ctypes.CDLL(None)._exit(3)),
}


def calls_without_a_comm():
    return {
        "Comm": ms.Comm,
        "select_gpu": ms.select_gpu,
        "mpi-barrier": lambda: mpi().COMM_WORLD.Barrier(),
        "mpi-receive": lambda: mpi().COMM_WORLD.recv(),
        "no-need": go_on_without_rank_0,
    }


def go_on_without_rank_0():
    """Long enough for rank 0 to have gone, and with a receive that would take any message."""
    world = mpi().COMM_WORLD
    others = world.Create_group(world.group.Excl([0]))
    others.Barrier()
    stray = world.Irecv(bytearray(1000))
    time.sleep(0.6 * RANK)
    grid = ms.Grid(ms.Comm(others), 8)
    grid.collect(grid.zeros())
    assert not stray.Test()
    stray.Cancel()
    stray.Wait()


def calls_with_a_comm():
    """Collective."""
    comm, data = ms.Comm(), np.zeros(8)
    grid = ms.Grid(comm, 8)
    barrier, library = comm.barrier_init(), comm.barrier_init("mpi")
    exchange = comm.alltoallv_init(data, np.zeros(8))
    messages = [comm.send_init(data, peer) for peer in range(1, comm.size) if RANK == 0]
    messages = messages or [comm.recv_init(data, 0)]
    ms.match(barrier, library, exchange, *messages)
    unmatched = comm.barrier_init("mpi"), comm.alltoallv_init(data, np.zeros(8))

    def run(*requests):
        with ms.Queue() as queue:
            queue.enqueue(*requests)

    def leave_stuck_work():
        queue = ms.Queue()
        queue.enqueue(barrier)
        return queue

    counts = [1] * comm.size
    return calls_without_a_comm() | {
        "barrier": lambda: run(barrier),
        "library": lambda: run(library),
        "receive": lambda: run(*messages),
        "match": lambda: ms.match(comm.recv_init(data, 0, tag=1)),
        "match-library": lambda: ms.match(unmatched[0]),
        "match-collective": lambda: ms.match(comm.allreduce_init(data, data, algorithm="ring")),
        "first-set_counts": lambda: comm.alltoallv_init(data, np.zeros(8)).set_counts(counts),
        "set_counts": lambda: exchange.set_counts(counts),
        "distribute": lambda: grid.distribute(None, grid.zeros()),
        "collect": lambda: grid.collect(grid.zeros(), root=1),
        "Mesh": lambda: ms.Mesh(comm, {}, {}),
        "stuck": leave_stuck_work,
    }


def attempt(name, call):
    try:
        call()
    except ms.PeerError as error:
        os.write(1, f"{RANK} {name}: {error}\n".encode())
        return error
    return None


when, how, names = sys.argv[1], sys.argv[2], sys.argv[3:]
if when == "by-hand":
    import mpi4py

    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    mpi().Init_thread()
elif when != "before-mpi":
    mpi()
calls = calls_with_a_comm() if when in ("after", "with-work") else calls_without_a_comm()
if when == "after-free":
    ms.Comm().free()
if RANK == 0:
    kept = when == "with-work" and calls["stuck"]()
    WAYS[how]()
else:
    errors = [attempt(name, calls[name]) for name in names]
    if errors[-1]:
        raise errors[-1]
