"""Disagreements, bad arguments, late ranks and lost ones."""

import os
import signal
import sys
from datetime import timedelta

import pytest
from harness.ddp_row import IS_RANK, ON_EACH_PATH, ON_THREE
from harness.launch import run, run_function

import mpistream as ms

if IS_RANK:
    import torch
    import torch.distributed as dist
    from harness.torch_calls import all_gather

pytestmark = pytest.mark.ranks(3)


def assert_usable():
    dist.all_reduce(tensor := torch.ones(1))
    assert tensor.item() == 3


@ON_EACH_PATH
def test_ranks_that_make_different_calls_all_raise(ctx):
    """The second time, every request has been matched already."""
    ones = torch.ones
    calls = [
        lambda: dist.all_reduce(ones(1000)),
        lambda: dist.all_reduce(ones(1001)),  # It is in the same size class.
        lambda: dist.all_reduce(ones(1000), dist.ReduceOp.MAX),
        lambda: dist.all_reduce(ones(1000, dtype=torch.int32), async_op=True).wait(),
        lambda: dist.broadcast(ones(1000), 0),
        lambda: all_gather(ones(3000), ones(1000)),
        dist.barrier,
    ]
    for _ in range(2):
        for other in calls[1:]:
            with pytest.raises(
                ms.MatchError, match=r"all_reduce of 1000 x torch.float32"
            ) as caught:
                (other if ctx.rank == 1 else calls[0])()
            assert isinstance(caught.value, RuntimeError)
        for call in calls:
            call()


@ON_THREE
def test_splits_that_disagree(ctx):
    splits = [2, 0, 1] if ctx.rank == 1 else [1, 1, 1]
    with pytest.raises(ms.MatchError, match="splits disagree"):
        dist.all_to_all_single(torch.ones(3), torch.ones(3), splits, [1, 1, 1])


@ON_THREE
def test_one_ranks_bad_argument_raises_on_all(ctx):
    ones = torch.ones
    for call, cause in [
        (lambda: all_gather(ones(7), ones(2)), "7 elements do not divide among 3"),
        (lambda: all_gather(ones(6), ones(3)), "has 3 elements, but its block"),
        (lambda: all_gather(ones(6).int(), ones(2)), "torch.int32 on cpu"),
        (lambda: dist.all_reduce(ones(2), dist.ReduceOp.BAND), "BAND is not defined on torch.fl"),
        (lambda: dist.all_reduce(ones(2, device="meta")), "neither the host nor a GPU"),
        (lambda: dist.broadcast(ones(2), 3), "rank 3, but the group has 3"),
        (lambda: dist.all_to_all_single(ones(3), ones(3), [1, 1, 2]), "does not split 3 rows"),
    ]:
        with pytest.raises(ms.UsageError, match=cause):
            call() if ctx.rank == 2 else dist.barrier()
        assert_usable()


@ON_THREE
def test_the_groups_timeout_ends_a_wait_and_then_the_peers(ctx):
    hasty = dist.new_group()
    hasty.set_timeout(timedelta(seconds=0.3))
    if ctx.rank == 0:
        with pytest.raises(ms.Timeout, match=r"barrier: .*0\.3 s \(the timeout of its group\)"):
            dist.barrier(hasty)
    ctx.barrier()
    with pytest.raises((ms.Timeout, ms.PeerError)):
        dist.all_reduce(torch.ones(1), group=hasty)
    assert_usable()


@ON_EACH_PATH
@pytest.mark.parametrize("call", ["all_reduce", "recv", "send", "recv from any", "backward"])
def test_a_peer_that_has_left(ctx, call):
    group = dist.new_group([0, 1])
    if ctx.rank == 2:
        return
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2), process_group=group)
    if ctx.rank == 1:
        dist.destroy_process_group(group)
        group.shutdown()  # Older releases leave that to the garbage collector.
        return
    tensor = torch.ones(2)
    calls = {
        "all_reduce": lambda: dist.all_reduce(tensor, group=group),
        "recv": lambda: dist.recv(tensor, 1, group),
        "send": lambda: dist.send(tensor, 1, group),
        "recv from any": lambda: dist.recv(tensor, group=group),
        "backward": lambda: model(tensor).sum().backward(),
    }
    with pytest.raises(ms.PeerError, match="rank 1"):
        calls[call]()


@ON_THREE
def test_two_ranks_go_on_after_the_third_has_left(ctx):
    group = dist.new_group()
    if ctx.rank == 2:
        group.shutdown()
    elif ctx.rank == 0:
        work = dist.irecv(incoming := torch.zeros(1), group=group)
        with pytest.raises(ms.Timeout):
            work.wait(timedelta(seconds=0.7))  # By then it has looked for leavers.
    ctx.barrier()
    if ctx.rank == 1:
        dist.send(torch.ones(1), 0, group)
    elif ctx.rank == 0:
        assert (work.wait(), incoming.item()) == (True, 1)


def lose_a_rank(how):
    import torch
    import torch.distributed as dist

    from mpistream.torch import init_process_group

    init_process_group(comm := ms.Comm(), "mpistream")
    dist.all_reduce(torch.ones(1))
    if comm.rank == 1:
        dist.irecv(torch.ones(1), 0)
        sys.exit(0) if how == "ends" else 1 / 0
    try:
        dist.all_reduce(torch.ones(1), async_op=True).wait()
    except ms.PeerError as error:
        print("told:", error)
    if how == "ends":
        with pytest.raises(ms.PeerError, match="rank 1 has ended"):
            dist.new_group()


@pytest.mark.parametrize(("how", "mpi"), [("ends", "openmpi"), ("raises", "mpich")])
def test_a_rank_whose_program_ends(how, mpi):
    outcome = run_function(lose_a_rank, how, ranks=2, mpi=mpi)
    assert "told: all_reduce of 1 x torch.float32" in outcome.stdout, outcome
    assert (outcome.status == 0) == (how == "ends"), outcome


def leave_work_behind():
    import torch
    import torch.distributed as dist
    from mpi4py import MPI

    from mpistream.torch import init_process_group

    init_process_group(comm := ms.Comm(), "mpistream")
    dist.irecv(torch.ones(1))
    work = dist.all_reduce(tensor := torch.ones(500_000), async_op=True)
    if comm.rank:
        MPI.Finalize()
    else:
        work.wait()
        print("sum", tensor[-1].item())


def test_a_rank_finishes_its_collectives_as_it_ends_and_they_are_traced(tmp_path):
    environment = {"MPISTREAM_TRACE": str(tmp_path)}
    assert "sum 2.0" in run_function(leave_work_behind, ranks=2, environment=environment).output()
    assert "all-reduce" in run("mpistream", "report", tmp_path).output()


@ON_THREE
def test_ctrl_c_ends_a_wait(ctx):
    group = dist.new_group()
    if ctx.rank == 0:
        signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            dist.barrier(group)
        signal.signal(signal.SIGINT, before)
    ctx.barrier()
    with pytest.raises(ms.Error, match=r"KeyboardInterrupt|rank 0"):
        dist.all_reduce(torch.ones(1), group=group)


def test_torchrun_is_told_how_to_launch():
    program = "import mpistream as ms, mpistream.torch; ms.torch.init_process_group(ms.Comm())"
    environment = {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "4", "RANK": "0"}
    outcome = run("python", "-c", program, environment=environment)
    assert "started by torchrun" in outcome.stderr
    assert "mpiexec -n 4 python" in outcome.stderr
