"""MPISTREAM_CHECK=1, which must catch broken rules and pass all that keeps them."""

import time

import numpy as np
import pytest

import mpistream as ms


def checking_comm(ctx, monkeypatch):
    monkeypatch.setenv("MPISTREAM_CHECK", "1")
    return ms.Comm(ctx.mpi)


def one_way(ctx, comm, buffer, ready=False):
    request = comm.recv_init(buffer, 0, 5) if ctx.rank else comm.send_init(buffer, 1, 5, ready)
    ms.match(request)
    return request


@pytest.mark.parametrize("kind", ["send", "halo", "all-reduce", "broadcast"])
def test_a_send_buffer_that_changes_in_flight(ctx, monkeypatch, kind):
    comm = checking_comm(ctx, monkeypatch)
    grid = ms.Grid(comm, (8, 3000), dims=(2, 1))
    data, result = (ctx.array(np.zeros(grid.local_shape, np.int64)) for _ in range(2))
    if kind == "send":
        request = one_way(ctx, comm, data[:, ::2])
    elif kind == "broadcast":
        request = comm.bcast_init(data)
        ms.match(request)
    else:
        request = grid.halo_init(data) if kind == "halo" else comm.allreduce_init(data, result)
        ms.match(request)
    with ctx.queue.record() as lawful:
        ctx.queue.enqueue_start(request)
        ctx.queue.enqueue_wait(request)
        ctx.queue.enqueue_kernel(ctx.kernels.add, data, 1)
    ctx.queue.enqueue_graph(lawful, times=3)
    ctx.queue.synchronize()

    ctx.queue.enqueue_start(request)
    if ctx.rank == 0:
        ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.02)  # the transfer may well be over by then
        ctx.queue.enqueue_kernel(ctx.kernels.add, data[4, 2998:2999], 1)
    ctx.queue.enqueue_wait(request)
    if ctx.rank == 0:
        with pytest.raises(ms.UsageError, match=f"{kind}.*changed between a start and its wait"):
            ctx.queue.synchronize()
    else:
        ctx.queue.synchronize()
    ctx.barrier()


@pytest.mark.parametrize("length", [1, 30_000])
def test_a_broken_ready_promise(ctx, monkeypatch, length):
    comm = checking_comm(ctx, monkeypatch)
    request = one_way(ctx, comm, ctx.array(np.zeros(length)), ready=True)
    for turn in [0, 1, 0, 1]:  # early, but only after the last was received
        if ctx.rank == turn:
            ctx.run(request)
        ctx.barrier()

    if ctx.rank == 0:
        ctx.run(request)
        ctx.run(request)
    ctx.barrier()
    if ctx.rank == 1:
        time.sleep(0.1)  # for the second message to land
        with pytest.raises(ms.UsageError, match="rank 0, tag 5: the ready send broke its promise"):
            ctx.run(request)


@pytest.mark.only(transport="shm")
def test_collectives_in_place_and_new_counts_pass(ctx, monkeypatch):
    comm = checking_comm(ctx, monkeypatch)
    data, received = ctx.array(np.ones(5000)), ctx.array(np.zeros(5000))
    requests = comm.allreduce_init(data, data), comm.barrier_init()
    exchange = comm.alltoallv_init(data, received)
    ms.match(*requests, exchange)
    for count in (10, 0, 2500):
        exchange.set_counts([count, count])
        ctx.run(*requests)
        ctx.run(exchange)
    assert (ctx.read(received) == 8).all()
    overlapping = comm.reduce_scatter_init(data, data[:2500])
    ms.match(overlapping)
    ctx.run(overlapping)
