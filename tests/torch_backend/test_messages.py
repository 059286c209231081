"""Sends and receives."""

from datetime import timedelta

import pytest
from harness.ddp_row import IS_RANK, ON_EACH_PATH

import mpistream as ms

if IS_RANK:
    import torch
    import torch.distributed as dist
    from harness.torch_calls import matches, values

pytestmark = [ON_EACH_PATH, pytest.mark.ranks(3)]


def test_a_ring_in_which_every_rank_sends_first(ctx):
    for _ in range(2):
        with matches() as made:
            for length in (0, 1, 1237, 1_200_001):
                operations = [
                    dist.P2POp(dist.isend, values(ctx.rank, length), ctx.right),
                    dist.P2POp(dist.irecv, incoming := torch.empty(length), ctx.left),
                ]
                for work in dist.batch_isend_irecv(operations):
                    work.wait()
                assert torch.equal(incoming, values(ctx.left, length))
    assert made == []


def test_tags_pair_in_any_order_and_equal_ones_in_order(ctx):
    tags = [7, 3, 7, 0, 3]
    works = [
        dist.isend(torch.full([at + 1], at), ctx.right, tag=tag) for at, tag in enumerate(tags)
    ]
    for tag, at in [(0, 3), (3, 1), (3, 4), (7, 0), (7, 2)]:
        dist.recv(incoming := torch.full([6], -1), ctx.left, tag=tag)
        assert incoming.tolist() == [at] * (at + 1) + [-1] * (5 - at)
    for work in works:
        work.wait()


def test_a_receive_from_any_source_names_it(ctx):
    if ctx.rank:
        dist.send(torch.tensor([ctx.rank]), 0)
        return
    incoming = torch.tensor([0])
    assert sorted((dist.recv(incoming), incoming.item()) for _ in range(2)) == [(1, 1), (2, 2)]


def test_a_transfer_advances_while_its_rank_does_something_else(ctx):
    matrix = torch.zeros(500, 4)
    if ctx.rank == 0:
        work = dist.irecv(matrix[:, 1], 1)
    elif ctx.rank == 1:
        dist.send(torch.ones(500), 0)
    ctx.barrier()
    if ctx.rank == 0:
        work.wait()
        assert matrix.sum(0).tolist() == [0, 500, 0, 0]


def test_objects(ctx):
    if ctx.rank == 0:
        dist.send_object_list(["text", {1: 2}], 2)
    elif ctx.rank == 2:
        dist.recv_object_list(objects := [None, None], 0)
        assert objects == ["text", {1: 2}]


def test_ends_that_disagree_both_raise(ctx):
    for sent, room in [(torch.ones(9), torch.ones(8)), (torch.ones(2), torch.ones(2).int())]:
        if ctx.rank < 2:
            with pytest.raises(ms.MatchError, match=r"rank 0 sends .* but rank 1 receives"):
                dist.recv(room, 0) if ctx.rank else dist.send(sent, 1)
    dist.barrier()


def test_a_wait_that_ran_out_may_be_repeated(ctx):
    work = dist.irecv(incoming := torch.zeros(1), ctx.left)
    with pytest.raises(ms.Timeout, match="goes on"):
        work.wait(timedelta(milliseconds=20))
    ctx.barrier()
    dist.send(torch.ones(1), ctx.right)
    assert (work.wait(), incoming.item()) == (True, 1)
