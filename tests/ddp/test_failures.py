"""A failure is raised by backward, and misuse by the call that shows it."""

import copy
import os
import signal
import sys
import threading
import traceback

import pytest
from harness.ddp_row import IS_RANK, ON_TORCH
from harness.exchange import wait_until

import mpistream as ms

if IS_RANK:
    import torch
    from harness.training import Training
    from torch.testing import assert_close

    from mpistream.torch import HookState, allreduce_hook, init_process_group
    from mpistream.torch._runners import HostRunner

pytestmark = [ON_TORCH, pytest.mark.usefixtures("group")]


def test_a_peer_that_has_left(ctx):
    with ms.Comm(ctx.mpi) as comm:
        training = Training(comm).run(3)
        if ctx.rank == 0:
            with pytest.raises(ms.PeerError, match="rank 1"):
                training.run(1)


def test_a_program_that_catches_the_error_finds_no_gradients_to_apply(ctx):
    with ms.Comm(ctx.mpi) as comm:
        training = Training(comm).run(3)
        if ctx.rank == 0:
            before = copy.deepcopy(training.weights())
            with pytest.raises(ms.PeerError, match="rank 1"):
                training.run(1)
            training.optimizer.step()
            assert_close(training.weights(), before, rtol=0, atol=0)


def test_a_failure_is_raised_though_ddp_skips_its_last_bucket(ctx):
    options = {"find_unused_parameters": True, "skip_all_reduce_unused_params": True}
    with ms.Comm(ctx.mpi) as comm:
        training = Training(comm, **options).run(3, skips_middle=True)
        if ctx.rank == 0:
            with pytest.raises(ms.PeerError, match="rank 1"):
                training.run(1, skips_middle=True)


def test_ranks_that_skip_different_buckets(ctx):
    options = {"find_unused_parameters": True, "skip_all_reduce_unused_params": True}
    training = Training(ctx.comm, **options).run(2)
    error, cause = [(ms.PeerError, "rank 1"), (ms.UsageError, "middle.weight has a grad")][ctx.rank]
    with pytest.raises(error, match=cause):
        training.run(1, skips_middle=ctx.rank == 1)


def test_a_wrapper_that_waits_learns_of_a_failure(ctx):
    def waiting_hook(state, bucket):
        (future := allreduce_hook(state, bucket).then(lambda done: done.value())).wait()
        return future

    with ms.Comm(ctx.mpi) as comm:
        training = Training(comm, hook=waiting_hook).run(3)
        if ctx.rank == 0:
            with pytest.raises((RuntimeError, ms.PeerError), match="rank 1"):  # `then` converts it
                training.run(1)


def test_a_peer_that_leaves_inside_a_join(ctx):
    with ms.Comm(ctx.mpi) as comm:
        training = Training(comm)
        with training.model.join(divide_by_initial_world_size=False):
            training.run(3)
        loss = training.loss()
        if ctx.rank == 0:
            with pytest.raises(ms.PeerError, match="rank 1"):
                loss.backward()


def test_a_peer_that_never_matches(ctx, monkeypatch):
    training = Training(ctx.comm)
    if ctx.rank == 0:
        monkeypatch.setenv("MPISTREAM_TIMEOUT", "0.1")
        with pytest.raises(ms.Timeout, match="match timed out"):
            training.run(1)


def test_a_peer_that_matches_and_then_stalls(ctx, monkeypatch):
    training = Training(ctx.comm)
    if ctx.rank == 0:
        with monkeypatch.context() as patch:  # for the queue alone, as the match must succeed
            patch.setenv("MPISTREAM_TIMEOUT", "0.1")
            training.state._runners[torch.device("cpu")] = HostRunner()
        with pytest.raises(ms.Timeout, match="all-reduce"):
            training.run(1)
    else:
        vector = torch.nn.utils.parameters_to_vector(training.model.parameters()).detach()
        ms.match(never_started := ctx.comm.allreduce_init(vector, vector, op="avg"))
        assert never_started.transport == "shm"
    ctx.barrier()


def interrupt_the_wait():
    def is_waiting():
        frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
        return any(frame.f_code.co_name == "block_until" for frame, _ in frames)

    wait_until(is_waiting)
    os.kill(os.getpid(), signal.SIGINT)


def test_ctrl_c_reaches_backward_and_fails_the_peer(ctx):
    futures = []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

    def hook(state, bucket):
        futures.append(allreduce_hook(state, bucket))
        return futures[-1]

    training = Training(ctx.comm, hook=hook)
    training.run(3)
    if ctx.rank == 0:
        threading.Thread(target=interrupt_the_wait).start()
        with pytest.raises(KeyboardInterrupt):
            training.run(1)
    ctx.barrier()
    if ctx.rank == 1:
        with pytest.raises(ms.PeerError):
            training.run(1)
    assert all(future.done() for future in futures)


def test_a_failure_between_buckets_reaches_the_peer(ctx, monkeypatch):
    def run_out_of_memory(*_):
        raise MemoryError

    training = Training(ctx.comm).run(3)
    if ctx.rank == 0:
        monkeypatch.setattr(HostRunner, "start", run_out_of_memory)
    with pytest.raises((MemoryError, ms.PeerError)[ctx.rank]):
        training.run(1)
    ctx.barrier()  # so that it is not the state's end that tells
    monkeypatch.undo()
    assert_close(*ctx.mpi.allgather(Training(ctx.comm).run(2).weights()), rtol=0, atol=0)


def test_ranks_whose_buckets_differ(ctx):
    size = (1, 0.001)[ctx.rank]
    training = Training(ctx.comm, find_unused_parameters=True, bucket_cap_mb=size)
    with pytest.raises(ms.MatchError, match="the ranks disagree"):
        training.run(1, skips_middle=True)


def test_a_state_serves_one_model(ctx):
    one, other = Training(ctx.comm), Training()
    other.model.register_comm_hook(one.state, allreduce_hook)
    with pytest.raises(ms.UsageError, match="another model's"):
        other.run(1)


def test_a_sparse_gradient_is_refused(ctx):
    training = Training(ctx.comm, lambda: torch.nn.Embedding(5, 2, sparse=True))
    with pytest.raises(ms.UsageError, match="weight has a sparse gradient"):
        training.model(torch.tensor([1])).sum().backward()


def test_the_python_reducer_is_refused(ctx):
    with torch._dynamo.config.patch(optimize_ddp="python_reducer"):
        training = Training()
    with pytest.raises(ms.UsageError, match="python_reducer"):
        HookState(training.model, ctx.comm)


def test_wrong_arguments_are_named(ctx):
    training = Training()
    with pytest.raises(ms.UsageError, match="DistributedDataParallel, not Classifier"):
        HookState(training.model.module, ctx.comm)
    with pytest.raises(ms.UsageError, match="Comm, not Intracomm"):
        HookState(training.model, ctx.mpi)
    with ms.Comm(ctx.mpi.Split(ctx.rank)) as alone, pytest.raises(ms.UsageError, match="2 ranks"):
        HookState(training.model, alone)
    with pytest.raises(ms.UsageError, match="exists already"):
        init_process_group(ctx.comm)
    with pytest.raises(ms.UsageError, match=r"use model\.module"):
        copy.deepcopy(Training(ctx.comm).model)
    training.model.register_comm_hook(None, allreduce_hook)
    with pytest.raises(ms.UsageError, match="HookState, not NoneType"):
        training.run(1)
