"""Objects may be freed or dropped in any order, and give back what they took."""

import gc
import itertools
import os
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import mpistream as ms

host_only = pytest.mark.only(stream="host")
each_memory = pytest.mark.parametrize("memory", ["ordinary", "comm"])


def pending_exchange(ctx, incoming):
    """Work that is enqueued and has yet to run, with the only references to its objects."""
    comm, queue = ms.Comm(ctx.mpi), ms.Queue(ctx.new_stream())
    send = comm.send_init(ctx.array(np.full(incoming.shape, ctx.rank + 1)), ctx.right)
    receive = comm.recv_init(incoming, ctx.left)
    ms.match(send, receive)
    queue.enqueue_kernel(ctx.kernels.sleep, 0.005)
    queue.enqueue_start(send, receive)
    queue.enqueue_wait()
    return {"comm": comm, "queue": queue, "send": send, "receive": receive}, queue.enqueue_event()


@pytest.mark.parametrize("how", ["free", "drop"])
def test_enqueued_work_survives_its_objects_going_in_any_order(ctx, how):
    for order in itertools.permutations(["comm", "queue", "send", "receive"]):
        incoming = ctx.array(np.zeros(20_000, int), "comm")
        objects, done = pending_exchange(ctx, incoming)
        for name in order:
            if how == "free":
                objects[name].free()
            del objects[name]
        done.wait()
        assert (ctx.read(incoming) == ctx.left + 1).all(), order


@host_only
@pytest.mark.ranks(1)
def test_a_cycle_of_objects_is_collected(ctx):
    incoming = np.zeros(10, int)
    objects, done = pending_exchange(ctx, incoming)
    objects["cycle"] = objects
    comm = weakref.ref(objects["comm"])
    del objects
    gc.collect()
    done.wait()
    assert (incoming == 1).all()
    assert comm() is None


@host_only
@each_memory
@pytest.mark.ranks(1)
def test_a_request_holds_its_buffer_until_it_is_freed(ctx, memory):
    buffer = ctx.array(np.zeros(1000), memory)
    is_alive = weakref.ref(buffer)
    send, receive = ctx.matched_ring(np.ones(1000), buffer)
    del buffer
    ctx.run(send, receive)
    assert is_alive().all()
    send.free()
    receive.free()
    ctx.queue.synchronize()
    assert is_alive() is None


def test_free_is_local(ctx):
    comm, queue = ms.Comm(ctx.mpi), ctx.new_queue()
    buffer = ctx.array([5 - ctx.rank])
    request = comm.send_init(buffer, 1) if ctx.rank == 0 else comm.recv_init(buffer, 0)
    ms.match(request)
    queue.enqueue_start(request)
    queue.enqueue_wait()
    for turn in range(2):
        if ctx.rank == turn:
            for thing in (queue, request, comm):
                thing.free()
        ctx.barrier()
    assert ctx.read(buffer) == 5


@pytest.mark.ranks(1)
def test_an_array_outlives_its_comm(ctx):
    with ms.Comm(ctx.mpi) as comm:
        view = comm.zeros(100_000)[5:]
    del comm
    view += 1
    assert view.sum() == 99_995


@host_only
def test_a_late_ready_send_cannot_reach_memory_that_the_receiver_has_reused(ctx):
    request = ctx.matched_one_way(ctx.array(np.ones(10_000), "comm"), ready=True)
    if ctx.rank == 1:
        request.free()
    fresh = [ctx.comm.zeros(10_000) for _ in range(8)]
    ctx.barrier()
    if ctx.rank == 0:
        ctx.queue.enqueue_start(request)
        time.sleep(0.02)
        ctx.queue.abort()
    ctx.barrier()
    assert not np.any(fresh)


@host_only
def test_descriptors_threads_and_mappings_are_given_back(ctx):
    def cycle(times):
        for _ in range(times):
            objects, _ = pending_exchange(ctx, ctx.comm.zeros(20_000, int))
            for name in ("queue", "comm"):
                objects[name].free()
        ctx.barrier()
        maps = Path("/proc/self/maps").read_text().splitlines()
        return np.array(
            [*map(len, map(os.listdir, ["/proc/self/fd", "/proc/self/task"])), len(maps)]
        )

    before = cycle(5)
    assert (cycle(30) - before < 15).all()
