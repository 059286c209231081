"""Every byte arrives, and no other is written, on each side of every staging boundary."""

import functools

import numpy as np
import pytest

import mpistream as ms

KIB = 1024
BOUNDARIES = [56, 64, 128, 2 * KIB, 8 * KIB, 16 * KIB, 32 * KIB, 64 * KIB, 512 * KIB]
SIZES = [0, 1, 8, *(edge + step for edge in BOUNDARIES for step in (-1, 0, 1)), 3000 * KIB + 5]
GUARD, GUARD_BYTES = 255, 67  # an odd count misaligns the message too

each_sender = pytest.mark.parametrize("sender", ["ordinary", "comm"])
each_receiver = pytest.mark.parametrize("receiver", ["ordinary", "comm"])


@functools.cache
def message(size, step):
    return np.random.default_rng([size, step]).integers(0, GUARD, size, np.uint8)


def guarded(values):
    guard = np.full(GUARD_BYTES, GUARD, np.uint8)
    return np.concatenate([guard, values, guard])


@each_sender
@each_receiver
@pytest.mark.parametrize("ready", [False, True], ids=["standard", "ready"])
def test_sizes(ctx, sender, receiver, ready):
    for size in SIZES:
        whole = ctx.array(guarded(np.zeros(size, np.uint8)), (sender, receiver)[ctx.rank])
        buffer = whole[GUARD_BYTES:-GUARD_BYTES]
        with ctx.matched_one_way(buffer, ready=ready) as request:
            for step in range(3):  # enough to reuse a staging slot
                if ctx.rank == 0:
                    ctx.queue.enqueue_kernel(
                        ctx.kernels.copy, buffer, ctx.array(message(size, step))
                    )
                ctx.run(request)
                assert np.array_equal(ctx.read(whole), guarded(message(size, step))), (size, step)
                ctx.barrier()


@pytest.mark.only(transport="shm", stream="host")
def test_messages_that_cross_in_any_order_keep_their_own_bytes(ctx):
    """Requests between two ranks share staging blocks, and some sends are a start ahead."""
    sizes, peer = [2 * KIB, 9 * KIB + 1, 100 * KIB, 512 * KIB], 1 - ctx.rank
    outgoing, incoming = ([np.zeros(size, np.uint8) for size in sizes] for _ in range(2))
    sends = [ctx.comm.send_init(array, peer, tag) for tag, array in enumerate(outgoing)]
    receives = [ctx.comm.recv_init(array, peer, tag) for tag, array in enumerate(incoming)]
    ms.match(*sends, *receives)
    own = np.random.default_rng(ctx.rank)
    for step in range(200):
        due = np.random.default_rng(step).random((2, len(sizes))) < 0.5
        sent, received = np.flatnonzero(due[ctx.rank]), np.flatnonzero(due[peer])
        for tag in sent:
            outgoing[tag][:] = message(sizes[tag], 2 * (step % 5) + ctx.rank)
        requests = [sends[tag] for tag in sent] + [receives[tag] for tag in received]
        for at in own.permutation(len(requests)):
            ctx.queue.enqueue_start(requests[at])
        ctx.queue.enqueue_wait()
        ctx.queue.synchronize()
        for tag in received:
            assert np.array_equal(incoming[tag], message(sizes[tag], 2 * (step % 5) + peer)), step


@each_receiver
@pytest.mark.parametrize("stride", [1, 2])
def test_a_short_message_leaves_the_rest_untouched(ctx, receiver, stride):
    for size, room in [(0, 9), (1, 2), (1, 3), (56, 57), (57, 9000), (8193, 600 * KIB)]:
        whole = ctx.array(np.full(room * stride, GUARD, np.uint8), receiver)
        buffer = ctx.array(message(size, 0)) if ctx.rank == 0 else whole[::stride]
        ctx.run(ctx.matched_one_way(buffer))
        if ctx.rank == 1:
            expected = np.full(room * stride, GUARD, np.uint8)
            expected[::stride][:size] = message(size, 0)
            assert np.array_equal(ctx.read(whole), expected), (size, room)


@each_receiver
@pytest.mark.parametrize("size", [0, 8, 9 * KIB, 3000 * KIB])
def test_a_ready_send_may_start_before_its_receive(ctx, receiver, size):
    buffer = ctx.array(np.zeros(size, np.uint8), receiver)
    request = ctx.matched_one_way(buffer, ready=True)
    for step in range(3):
        if ctx.rank == 0:
            ctx.queue.enqueue_kernel(ctx.kernels.copy, buffer, ctx.array(message(size, step)))
            ctx.queue.enqueue_start(request)
            ctx.queue.synchronize()
        ctx.barrier()
        if ctx.rank == 1:
            ctx.queue.enqueue_start(request)
        ctx.queue.enqueue_wait(request)
        ctx.queue.synchronize()
        assert np.array_equal(ctx.read(buffer), message(size, step))
        ctx.barrier()


@each_receiver
@pytest.mark.only(transport="shm")
@pytest.mark.parametrize("size", [8, 3000 * KIB])
def test_a_ready_send_finishes_and_is_freed_before_its_receive_starts(ctx, receiver, size):
    buffer = ctx.array(message(size, ctx.rank), receiver)
    request = ctx.matched_one_way(buffer, ready=True)
    if ctx.rank == 0:
        ctx.run(request)
        request.free()
    ctx.barrier()
    if ctx.rank == 1:
        ctx.run(request)
    assert np.array_equal(ctx.read(buffer), message(size, 0))


@each_receiver
@pytest.mark.ranks(1)
def test_sizes_to_self(ctx, receiver):
    for size in SIZES:
        whole = ctx.array(guarded(np.zeros(size, np.uint8)), receiver)
        ctx.run(*ctx.matched_ring(ctx.array(message(size, 0)), whole[GUARD_BYTES:-GUARD_BYTES]))
        assert np.array_equal(ctx.read(whole), guarded(message(size, 0))), size


@pytest.mark.only(transport="shm", stream="host")
@pytest.mark.parametrize(("receiver", "method"), [("comm", "directly"), ("ordinary", "staged")])
def test_only_comm_memory_is_written_directly(ctx, receiver, method):
    request = ctx.one_way(ctx.array(np.zeros(1000), receiver))
    ms.match(request)
    assert method in request.explain()
