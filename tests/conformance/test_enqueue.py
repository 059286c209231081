"""A start and its wait in one call."""

import numpy as np
import pytest
from harness import references

import mpistream as ms


@pytest.mark.ranks(1, 2, 4)
@pytest.mark.parametrize("length", [0, 3, 2048, 2049, 50_000])
def test_each_step_has_finished_before_the_next_kernel(ctx, length):
    outgoing, incoming = (ctx.array(np.full(length, ctx.rank)) for _ in range(2))
    requests = ctx.matched_ring(outgoing, incoming)

    def step():
        ctx.queue.enqueue(*requests)
        ctx.queue.enqueue_kernel(ctx.kernels.copy, outgoing, incoming)
        ctx.queue.enqueue_kernel(ctx.kernels.add, outgoing, 10)

    for _ in range(3):
        step()
    with ctx.queue.record() as graph:
        step()
    ctx.queue.enqueue_graph(graph, times=4)
    ctx.queue.synchronize()
    assert (ctx.read(outgoing) == (ctx.rank - 7) % ctx.size + 70).all()
    assert ctx.comm.stats().messages_sent[ctx.right] == 7


@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("shape", [(6, 8), (4, 6000)], ids=["small", "large"])
def test_a_halo_and_a_collective_go_together_in_any_order(ctx, shape):
    grid = ms.Grid(ctx.comm, shape, dims=(ctx.size, 1))
    expected = references.sources(shape, grid.ghost, grid.periodic, grid.owned)
    field, total = ctx.array(np.pad(expected[grid.block], 1)), ctx.array([ctx.rank + 1])
    requests = [grid.halo_init(field), ctx.comm.allreduce_init(total, total)]
    ms.match(*requests)
    ctx.queue.enqueue(*requests[:: 1 if ctx.rank % 2 else -1])
    ctx.queue.synchronize()
    assert np.array_equal(ctx.read(field), expected)
    assert ctx.read(total) == ctx.size * (ctx.size + 1) // 2


@pytest.mark.parametrize("length", [1, 5000], ids=["small", "large"])
def test_it_alternates_with_separate_starts_and_waits(ctx, length):
    """On a GPU these take different paths through the kernel, which must agree on the counts."""
    small, other = ([ctx.array(np.zeros(n, int)) for _ in range(2)] for n in (1, length))
    first, second = ctx.matched_ring(*small), ctx.matched_ring(*other, tag=1)
    queue = ctx.queue
    ways = [
        lambda: (queue.enqueue(*first), queue.enqueue(*second)),
        lambda: (queue.enqueue_start(*first), queue.enqueue(*second), queue.enqueue_wait()),
        lambda: (queue.enqueue_start(*second), queue.enqueue(*first), queue.enqueue_wait()),
        lambda: (queue.enqueue_start(*first), queue.enqueue_start(*second), queue.enqueue_wait()),
        lambda: (queue.enqueue_start(*first, *second), queue.enqueue_wait(*first, *second)),
        lambda: queue.enqueue(*first, *second),
    ]
    logs = [ctx.array(np.zeros(3 * len(ways) + 1, int)) for _ in range(2)]
    for step in range(3 * len(ways)):
        for outgoing, _ in (small, other):
            queue.enqueue_kernel(ctx.kernels.fill, outgoing, step)
        ways[(step + ctx.rank * (step // len(ways))) % len(ways)]()
        for log, (_, incoming) in zip(logs, (small, other), strict=True):
            queue.enqueue_kernel(ctx.kernels.append, log, incoming)
    queue.synchronize()
    assert all(ctx.read(log)[1:].tolist() == list(range(3 * len(ways))) for log in logs)


def test_it_advances_what_was_started_before_it(ctx):
    """Rank 1 answers only once it has the large message, which needs rank 0's stream."""
    large, answer = ctx.array(np.full(200_000, 1 - ctx.rank)), ctx.array([7 * ctx.rank])
    question = ctx.matched_one_way(large)
    reply = ctx.comm.send_init(answer, 0) if ctx.rank else ctx.comm.recv_init(answer, 1)
    ms.match(reply)
    if ctx.rank == 0:
        ctx.queue.enqueue_start(question)
        with ctx.queue.record() as graph:
            ctx.queue.enqueue(reply)
        ctx.queue.enqueue_graph(graph)
        ctx.queue.enqueue_wait(question)
    ctx.barrier()
    if ctx.rank == 1:
        ctx.queue.enqueue(question)
        ctx.queue.enqueue(reply)
    ctx.queue.synchronize()
    assert ctx.read(answer) == 7
    assert ctx.read(large).all()


@pytest.mark.only(transport="shm")
def test_more_requests_than_one_launch_takes(ctx):
    outgoing, incoming = ctx.array(np.arange(70).reshape(70, 1)), ctx.array(np.zeros((70, 1), int))
    requests = [ctx.comm.send_init(row, ctx.right) for row in outgoing]
    requests += [ctx.comm.recv_init(row, ctx.left) for row in incoming]
    ms.match(*requests)
    ctx.queue.enqueue(*requests)
    ctx.queue.synchronize()
    assert ctx.read(incoming).ravel().tolist() == list(range(70))


def test_it_returns_before_the_peer_has_started(ctx):
    request = ctx.matched_one_way(buffer := ctx.array([5 - 5 * ctx.rank]))
    if ctx.rank == 1:
        ctx.queue.enqueue(request)
    ctx.barrier()
    if ctx.rank == 0:
        ctx.queue.enqueue(request)
    ctx.queue.synchronize()
    assert ctx.read(buffer) == 5


@pytest.mark.ranks(1)
def test_a_refused_call_starts_nothing(ctx):
    send, receive = ctx.matched_ring(ctx.array([5]), incoming := ctx.array([0]))
    ctx.queue.enqueue()
    ctx.queue.enqueue_start(receive)
    for requests, words in [
        ((send, receive), "already started"),
        ((send, send), "named twice"),
        (([send],), r"enqueue takes requests, not list; unpack it with \*"),
        ((send, ctx.comm.send_init(ctx.array([0]), 0)), "not matched"),
    ]:
        with pytest.raises(ms.UsageError, match=words):
            ctx.queue.enqueue(*requests)
    ctx.queue.enqueue(send)
    with pytest.raises(ms.UsageError, match="no start to wait for"):
        ctx.queue.enqueue_wait(send)
    ctx.queue.enqueue_wait(receive)
    ctx.queue.synchronize()
    assert ctx.read(incoming) == 5
