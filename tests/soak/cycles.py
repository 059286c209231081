"""Cycles of init, match, run and free, with a census of what the process holds."""

import contextlib
import ctypes
import gc
import itertools
import os
import sys
import time
from pathlib import Path

import numpy as np
from harness import cxi_model

import mpistream as ms
from soak.launches import on_two_ranks, say

_CYCLES_PER_COMM = 100
_WARM_UP = 100
_FEW_TAGS = 300  # so that a leak of tags would soon use them up
_NIC_LEVELS = ("slots", "requests", "counters", "mrs", "endpoints", "domains")
# A cache or one of MPI's pools grows now and then, but a leak grows in every lap.
_LAPS = 4
_CACHED = {"heap bytes": 8192, "Python objects": 50, "mappings": 0}  # and the noise in a lap


def _messages(comm, make):
    peer = comm.size - 1 - comm.rank
    return [comm.send_init(make(500), peer), comm.recv_init(make(500), peer)]


def _halo(comm, make):
    grid = ms.Grid(comm, 8)
    return [grid.halo_init(make(grid.local_shape))]


def _allreduce(comm, make):
    return [comm.allreduce_init(make(500), make(500), algorithm="ring")]


def _library_allreduce(comm, make):
    return [comm.allreduce_init(make(500), make(500), algorithm="mpi")]


def _alltoallv(comm, make):
    request = comm.alltoallv_init(make(100), make(100))
    request.set_counts([10] * comm.size)
    return [request]


_KINDS = [_messages, _halo, _messages, _allreduce, _messages, _library_allreduce, _alltoallv]


def _cycle(comm, queue, number):
    requests = _KINDS[number % len(_KINDS)](comm, comm.zeros if number % 2 else np.zeros)
    ms.match(*requests)
    if number % 3:
        queue.enqueue_start(*requests)
        queue.enqueue_wait()
    else:
        with queue.record() as graph:
            queue.enqueue_start(*requests)
            queue.enqueue_wait()
        queue.enqueue_graph(graph)
    queue.synchronize()
    for request in requests if number % 5 else []:  # the rest are only dropped
        request.free()


def _cycles(comm):
    """Most are on a Comm and a queue that last, which must not hoard either."""
    with ms.Queue() as queue:
        for number in itertools.count():
            if number % _CYCLES_PER_COMM == 1:
                with ms.Comm() as brief, ms.Queue() as other:
                    _cycle(brief, other, number)
            elif number % 11 == 0:
                with ms.Queue() as other:
                    _cycle(comm, other, number)
            else:
                _cycle(comm, queue, number)
            yield


class _Heap(ctypes.Structure):
    _fields_ = (("words", ctypes.c_size_t * 10),)


_mallinfo = ctypes.CDLL(None).mallinfo2
_mallinfo.restype = _Heap


def _census(has_nic):
    gc.collect()
    sys._clear_type_cache()
    heap, descriptors = _mallinfo().words, list(Path("/proc/self/fd").iterdir())
    shared = [each for each in descriptors if "memfd:mpistream" in os.path.realpath(each)]
    levels = {
        "heap bytes": heap[4] + heap[7],  # hblkhd and uordblks
        "Python objects": sys.getallocatedblocks(),
        "mappings": len(Path("/proc/self/maps").read_text().splitlines()),
        "descriptors": len(descriptors),
        "threads": len(os.listdir("/proc/self/task")),
        "shared blocks": sum(each.stat().st_blocks for each in shared),
    }
    nic = cxi_model.Controls() if has_nic else None
    return levels | {f"NIC {name}": nic[name] for name in _NIC_LEVELS if nic}


def _settled_census(comm, has_nic):
    """Both ends must have let go, and a Comm closes only in a later call on every rank."""
    from mpistream._runtime import lifetime
    from soak.oracle import finish

    while not lifetime.close_contexts():
        time.sleep(0.001)
    with ms.Queue() as queue:
        for _ in range(3):
            finish(comm.mpi.Ibarrier())
            _cycle(comm, queue, 2)
    finish(comm.mpi.Ibarrier())
    time.sleep(0.05)
    levels = _census(has_nic)
    finish(comm.mpi.Ibarrier())
    return levels


def report_censuses(count, has_nic):
    # UCX notes each munmap until it next registers memory, in a pool that so grows for ever.
    os.environ["UCX_RCACHE_ENABLE"] = "n"
    from mpistream._runtime import mpi

    mpi.tag_limit = lambda: _FEW_TAGS
    comm, censuses, done = ms.Comm(), [], []
    with contextlib.closing(_cycles(comm)) as cycles:
        for lap in [_WARM_UP, *[count // _LAPS] * _LAPS]:
            done.append(sum(1 for _ in itertools.islice(cycles, lap)))
            censuses.append(_settled_census(comm, has_nic))
    levels = {name: [census[name] for census in censuses] for name in censuses[0]}
    say(cycles=sum(done[1:]), levels=levels)


def check_for_leaks(name, count):
    """Returns how many cycles each of two ranks ran."""
    seconds = 90 + count / 20
    lines = on_two_ranks(name, report_censuses, count, "cxi" in name, seconds=seconds).reports
    assert [line["cycles"] for line in lines] == [count, count]
    for line in lines:
        for thing, levels in line["levels"].items():
            growth = min(np.diff(levels)) if thing in _CACHED else levels[-1] - levels[0]
            assert growth <= _CACHED.get(thing, 0), f"{name} leaks {thing}: {levels}"
    return lines[0]["cycles"]
