"""Who pairs with whom, and what happens when nobody does."""

import time

import numpy as np
import pytest
from mpi4py import MPI

import mpistream as ms


@pytest.mark.ranks(1, 2, 3, 4)
def test_every_rank_reaches_every_rank_and_itself(ctx):
    peers = range(ctx.size)
    incoming = [ctx.array([-1, -1]) for _ in peers]
    sends = [ctx.comm.send_init(ctx.array([ctx.rank, peer]), peer) for peer in peers]
    receives = [ctx.comm.recv_init(incoming[peer], peer) for peer in peers]
    assert sends[0].transport is None
    ms.match(*sends, *receives)
    ctx.run(*sends, *receives)
    assert (ctx.comm.rank, ctx.comm.size, ctx.comm.mpi) == (ctx.rank, ctx.size, ctx.mpi)
    for peer in peers:
        assert ctx.read(incoming[peer]).tolist() == [peer, ctx.rank]
        if peer != ctx.rank:
            assert sends[peer].transport == receives[peer].transport == ctx.transport_to(peer)
            assert ctx.transport_to(peer) in sends[peer].explain()


def test_tags_pair_whatever_the_order(ctx):
    tags = [0, 5, MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)][:: 1 if ctx.rank == 0 else -1]
    buffers = [ctx.array([tag if ctx.rank == 0 else -1]) for tag in tags]
    requests = list(map(ctx.one_way, buffers, tags))
    ms.match(*requests)
    ctx.run(*requests)
    assert [ctx.read(buffer)[0] for buffer in buffers] == tags


def test_equal_requests_pair_in_match_order_not_in_init_or_start_order(ctx):
    buffers = [ctx.array([index if ctx.rank == 0 else -1]) for index in range(3)]
    first, second, third = map(ctx.one_way, buffers)
    if ctx.rank == 0:
        ms.match(third, first, second)
        ctx.run(first, second, third)
    else:
        ms.match(first)
        ms.match(second, third)
        ctx.run(third, second, first)
        assert [ctx.read(buffer)[0] for buffer in buffers] == [2, 0, 1]


def test_hundreds_of_requests_in_one_call(ctx):
    buffers = [ctx.array([index if ctx.rank == 0 else -1]) for index in range(200)]
    requests = list(map(ctx.one_way, buffers))
    ms.match(*requests)
    ctx.run(*requests)
    assert [ctx.read(buffer)[0] for buffer in buffers] == list(range(200))


@pytest.mark.ranks(1)
def test_proc_null_completes_and_touches_nothing(ctx):
    buffer = ctx.array([7])
    requests = ctx.comm.send_init(buffer, MPI.PROC_NULL), ctx.comm.recv_init(buffer, MPI.PROC_NULL)
    ms.match(*requests)
    ctx.run(*requests)
    ctx.run(*requests)
    assert ctx.read(buffer) == 7


def test_communicators_never_cross(ctx):
    a, b = ctx.array([1 - ctx.rank]), ctx.array([2 - 2 * ctx.rank])
    with ms.Comm(ctx.mpi) as other:
        if ctx.rank == 0:
            requests = ctx.comm.send_init(a, 1), other.send_init(b, 1)
        else:
            requests = other.recv_init(b, 0), ctx.comm.recv_init(a, 0)
        ms.match(*requests)
        ctx.run(*requests)
        ctx.barrier()
    assert (ctx.read(a), ctx.read(b)) == (1, 2)


@pytest.mark.ranks(4)
def test_ranks_are_those_of_the_given_communicator(ctx):
    half = ctx.mpi.Split(ctx.rank % 2, -ctx.rank)
    incoming = ctx.array([-1])
    with ms.Comm(half) as comm:
        send = comm.send_init(ctx.array([ctx.rank]), 1 - comm.rank)
        receive = comm.recv_init(incoming, 1 - comm.rank)
        ms.match(send, receive)
        ctx.run(send, receive)
        ctx.barrier()
    half.Free()
    assert ctx.read(incoming) == ctx.rank ^ 2


def test_a_wildcard_receive_of_the_user_sees_none_of_our_traffic(ctx):
    word = np.zeros(1)
    wildcard = ctx.mpi.Irecv(word, MPI.ANY_SOURCE, MPI.ANY_TAG)
    ctx.assert_usable()
    assert not wildcard.Test()
    ctx.barrier()
    ctx.mpi.Send(np.array([42.0]), ctx.right)
    wildcard.Wait()
    assert word == 42


def test_match_leaves_the_users_pending_message_alone(ctx):
    pending = ctx.mpi.isend("mine", ctx.right, tag=999)
    ctx.assert_usable()
    assert ctx.mpi.recv(source=ctx.left, tag=999) == "mine"
    pending.wait()


def test_imatch_is_pending_until_the_peer_matches(ctx):
    buffer = ctx.array([5 - ctx.rank])
    request = ctx.one_way(buffer)
    if ctx.rank == 1:
        ctx.barrier()
    matching = ms.imatch(request)
    if ctx.rank == 0:
        assert not matching.test()
        with pytest.raises(ms.Timeout):
            matching.wait(timeout=0.01)
        ctx.barrier()
    while not matching.test():
        time.sleep(0.001)
    matching.wait()
    ctx.run(request)
    assert ctx.read(buffer) == 5


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize("blocked", [0, 1])
def test_a_peer_matches_while_we_block_in_mpi_after_imatch(ctx, blocked, count):
    buffers = [ctx.array([5 - ctx.rank]) for _ in range(count)]
    requests = list(map(ctx.one_way, buffers))
    if ctx.rank == blocked:
        matching = ms.imatch(*requests)
        ctx.mpi.Barrier()
        matching.wait()
    else:
        ms.match(*requests, timeout=10)
        ctx.mpi.Barrier()
    ctx.run(*requests)
    assert all(ctx.read(buffer) == 5 for buffer in buffers)


def test_a_match_timeout_names_the_peer_the_tag_and_the_operation(ctx):
    request = ctx.one_way(ctx.array([0]), tag=ctx.rank + 1)
    with pytest.raises(ms.Timeout) as caught:
        ms.match(request, timeout=0.1)
    for part in (f"rank {ctx.right}", f"tag {ctx.rank + 1}", ["send", "receive"][ctx.rank]):
        assert part in str(caught.value)
    ctx.assert_usable()


def test_the_environment_sets_the_default_match_timeout(ctx, monkeypatch):
    monkeypatch.setenv("MPISTREAM_TIMEOUT", "0.05")
    with pytest.raises(ms.Timeout, match=r"0\.05 s"):
        ms.match(ctx.one_way(ctx.array([0]), tag=ctx.rank))


@pytest.mark.parametrize("early", [0, 1])
def test_a_match_that_timed_out_may_be_tried_again(ctx, early):
    buffer = ctx.array([5 - ctx.rank])
    request = ctx.one_way(buffer)
    if ctx.rank == early:
        with pytest.raises(ms.Timeout):
            ms.match(request, timeout=0.01)
    ctx.barrier()
    ms.match(request)
    ctx.run(request)
    assert ctx.read(buffer) == 5


@pytest.mark.parametrize("early", [0, 1])
@pytest.mark.parametrize("abandoned", [1, 20])
def test_requests_freed_after_a_timeout_pair_with_nothing(ctx, early, abandoned):
    stale = ctx.array([-1])
    for _ in range(abandoned if ctx.rank == early else 0):
        with ctx.one_way(stale) as request, pytest.raises(ms.Timeout):
            ms.match(request, timeout=0)
    ctx.barrier()
    buffer = ctx.array([5 - ctx.rank])
    ctx.run(ctx.matched_one_way(buffer))
    assert (ctx.read(buffer), ctx.read(stale)) == (5, -1)


def test_a_tag_can_be_used_afresh_after_free(ctx):
    for length in range(1, 30):
        buffer = ctx.array(np.full(length, length if ctx.rank == 0 else 0))
        with ctx.matched_one_way(buffer) as request:
            ctx.run(request)
        assert (ctx.read(buffer) == length).all()


def test_matching_twice_takes_no_second_partner(ctx):
    request = ctx.matched_one_way(ctx.array([0]))
    if ctx.rank == 0:
        ms.match(request, timeout=1)
    buffer = ctx.array([5 - ctx.rank])
    ctx.run(ctx.matched_one_way(buffer))
    assert ctx.read(buffer) == 5


@pytest.mark.parametrize(
    ("sent", "received", "names"),
    [
        ((3, "float32"), (1, "float32"), ["12 bytes", "4 bytes"]),
        ((1, "uint8"), (0, "uint8"), ["1 byte", "0 bytes"]),
        ((2, "float32"), (2, "int32"), ["float32", "int32"]),
        ((0, "float32"), (0, "float64"), ["float32", "float64"]),
    ],
)
def test_a_disagreement_names_both_sides_on_both_ranks(ctx, sent, received, names):
    request = ctx.one_way(ctx.array(np.zeros(*(sent, received)[ctx.rank])))
    with pytest.raises(ms.MatchError) as caught:
        ms.match(request)
    for part in (*names, "rank 0", "rank 1"):
        assert part in str(caught.value)
    with pytest.raises(ms.UsageError):
        ctx.queue.enqueue_start(request)
    ctx.assert_usable()


def test_one_disagreement_spares_the_other_requests_of_the_call(ctx):
    buffer = ctx.array([5 - ctx.rank])
    bad, good = ctx.one_way(ctx.array(np.zeros(2 - ctx.rank))), ctx.one_way(buffer)
    with pytest.raises(ms.MatchError):
        ms.match(bad, good)
    ctx.run(good)
    assert ctx.read(buffer) == 5
