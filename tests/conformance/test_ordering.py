"""Starts and waits take their turn in the stream, and finish without the caller."""

import time

import numpy as np
import pytest

import mpistream as ms

LARGE = 200_000  # elements; more than any staging ring holds
each_memory = pytest.mark.parametrize("memory", ["ordinary", "comm"])
each_length = pytest.mark.parametrize("length", [1, LARGE])


@each_memory
@pytest.mark.ranks(1, 2, 3)
def test_all_ranks_may_start_their_sends_first(ctx, memory):
    incoming = ctx.array(np.full(LARGE, -1), memory)
    send, receive = ctx.matched_ring(ctx.array(np.full(LARGE, ctx.rank)), incoming)
    ctx.queue.enqueue_start(send)
    ctx.queue.synchronize()
    ctx.barrier()
    ctx.queue.enqueue_start(receive)
    ctx.queue.enqueue_wait(send)
    ctx.queue.enqueue_wait(receive)
    ctx.queue.synchronize()
    assert (ctx.read(incoming) == ctx.left).all()


@each_memory
def test_a_wait_advances_all_that_the_queue_has_started(ctx, memory):
    buffers = [ctx.array(np.full(LARGE, i if ctx.rank == 0 else -1), memory) for i in range(4)]
    requests = list(map(ctx.one_way, buffers))
    ms.match(*requests)
    ctx.queue.enqueue_start(*requests)
    for request in requests[:: 1 if ctx.rank == 0 else -1]:
        ctx.queue.enqueue_wait(request)
    ctx.queue.synchronize()
    assert all((ctx.read(buffer) == index).all() for index, buffer in enumerate(buffers))


@each_memory
@pytest.mark.parametrize(("length", "steps"), [(1, 1000), (2000, 300), (LARGE, 20)])
def test_step_i_sees_exactly_i_with_no_host_synchronization(ctx, memory, length, steps):
    buffer, log = ctx.array(np.full(length, -1), memory), ctx.array(np.zeros(steps + 1, int))
    request = ctx.matched_one_way(buffer)
    for step in range(steps):
        if step % (steps // 5) == 1 - ctx.rank:  # each side runs ahead in turn
            ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.003)
        if ctx.rank == 0:
            ctx.queue.enqueue_kernel(ctx.kernels.fill, buffer, step)
        ctx.queue.enqueue_start(request)
        ctx.queue.enqueue_wait()
        ctx.queue.enqueue_kernel(ctx.kernels.append, log, buffer)
    ctx.queue.synchronize()
    assert ctx.read(log)[1:].tolist() == list(range(steps))


@each_memory
@each_length
def test_no_byte_arrives_before_the_receive_starts_in_its_stream(ctx, memory, length):
    buffer, log = ctx.array(np.full(length, 5 - ctx.rank), memory), ctx.array([0, 0])
    request = ctx.matched_one_way(buffer)
    if ctx.rank == 1:
        ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.05)
        ctx.queue.enqueue_kernel(ctx.kernels.append, log, buffer)
    ctx.run(request)
    assert (ctx.read(buffer) == 5).all()
    assert ctx.rank == 0 or ctx.read(log)[1] == 4


@each_memory
@pytest.mark.parametrize("length", [1, 5000])
def test_a_ping_pong_of_ready_sends(ctx, memory, length):
    outgoing, incoming = (ctx.array(np.zeros(length, int), memory) for _ in range(2))
    send = ctx.comm.send_init(outgoing, ctx.right, ready=True)
    receive = ctx.comm.recv_init(incoming, ctx.left)
    ms.match(send, receive)
    with ctx.queue.record() as volley:
        for request in (send, receive) if ctx.rank == 0 else (receive, send):
            if request is send:
                ctx.queue.enqueue_kernel(ctx.kernels.copy, outgoing, incoming)
                ctx.queue.enqueue_kernel(ctx.kernels.add, outgoing, 1)
            ctx.queue.enqueue_start(request)
            ctx.queue.enqueue_wait(request)
    ctx.queue.enqueue_graph(volley, times=200)
    ctx.queue.synchronize()
    assert (ctx.read(incoming) == 400 - ctx.rank).all()


def finish_while_one_caller_blocks_in_mpi(ctx, memory, absent, has_wait):
    buffer = ctx.array(np.full(LARGE, 5 - ctx.rank), memory)
    request = ctx.matched_one_way(buffer)
    if ctx.rank == absent:
        ctx.queue.enqueue_start(request)
        if has_wait:
            ctx.queue.enqueue_wait(request)
    else:
        time.sleep(0.03)  # long enough for the other stream to doze off
        ctx.run(request)
    ctx.mpi.Barrier()
    ctx.queue.enqueue_wait()
    ctx.queue.synchronize()
    assert (ctx.read(buffer) == 5).all()


@each_memory
@pytest.mark.parametrize("absent", [0, 1])
def test_awaited_work_finishes_while_the_caller_blocks_in_mpi(ctx, memory, absent):
    finish_while_one_caller_blocks_in_mpi(ctx, memory, absent, has_wait=True)


@each_memory
@pytest.mark.only(stream="host")
@pytest.mark.parametrize("absent", [0, 1])
def test_started_work_finishes_while_the_caller_blocks_in_mpi(ctx, memory, absent):
    finish_while_one_caller_blocks_in_mpi(ctx, memory, absent, has_wait=False)


@pytest.mark.only(stream="host")
def test_the_stream_runs_while_the_caller_runs_python(ctx):
    buffer = np.full(LARGE, 5 - ctx.rank)
    request = ctx.matched_one_way(buffer)
    ctx.queue.enqueue_start(request)
    ctx.queue.enqueue_wait(request)
    deadline = time.monotonic() + 10
    while buffer[-1] != 5:
        assert time.monotonic() < deadline


@each_memory
@pytest.mark.only(stream="host")
@pytest.mark.parametrize("busy", [0, 1])
def test_a_long_kernel_does_not_stop_communication(ctx, memory, busy, hold):
    buffer = ctx.array(np.full(LARGE, 5 - ctx.rank), memory)
    request = ctx.matched_one_way(buffer)
    if ctx.rank == busy:
        ctx.queue.enqueue_start(request)
        release = hold(ctx.queue)
        ctx.barrier()
        ctx.barrier()
        release()
        ctx.queue.enqueue_wait(request)
        ctx.queue.synchronize()
    else:
        ctx.barrier()
        ctx.run(request)
        ctx.barrier()
    assert (buffer == 5).all()


def test_a_wait_with_no_argument_and_nothing_started_does_nothing(ctx):
    ctx.queue.enqueue_start()
    ctx.queue.enqueue_wait()
    ms.match()
    ctx.assert_usable()
