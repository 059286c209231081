"""The hook on a GPU, over the double. Torch's kernels do nothing there, so models only copy."""

import threading

import pytest
from harness.configurations import TORCH_DOUBLE
from harness.ddp_row import IS_RANK
from harness.exchange import wait_until

import mpistream as ms

if IS_RANK:
    import torch
    from harness.copying import Copying

    from mpistream.torch import allreduce_hook

pytestmark = [pytest.mark.rows(*TORCH_DOUBLE), pytest.mark.usefixtures("group")]


def updating_hook(state, bucket):
    """As torch's wrappers do, it reads the bucket and does not ask how the future ended."""

    def update(_):
        for weight, gradient in zip(bucket.parameters(), bucket.gradients(), strict=True):
            weight.detach().copy_(gradient)
        return bucket.buffer()

    return allreduce_hook(state, bucket).then(update)


@pytest.mark.parametrize("are_views", [False, True])
def test_gradients_are_averaged(ctx, are_views):
    training = Copying(ctx.comm, gradient_as_bucket_view=are_views)
    for step in range(4):
        training.step(10 * step + 2 * ctx.rank)
        assert training.weights() == {10 * step + 1}


def test_a_wrapper_may_update_the_weights(ctx):
    training = Copying(ctx.comm, hook=updating_hook)
    for step in range(4):
        training.backward(10 * step + 2 * ctx.rank)
        assert training.weights() == {10 * step + 1}


def test_the_host_waits_only_after_the_last_bucket(ctx):
    """Rank 1 begins only once rank 0's backward has come to its last layer."""
    training = Copying(ctx.comm).warm_up()
    if ctx.rank == 0:
        training.layers[0].register_hook(lambda _: ctx.barrier())
    else:
        ctx.barrier()
    training.step(2 * ctx.rank)
    assert training.weights() == {1}


def test_a_bucket_travels_while_backward_goes_on(ctx):
    training = Copying(ctx.comm).warm_up()
    before, threads = ctx.comm.stats(), set()

    def hold_backward(_):
        threads.add(threading.current_thread())
        wait_until(lambda: ctx.comm.stats().bytes_sent.sum() > before.bytes_sent.sum())

    training.layers[0].register_hook(hold_backward)
    training.step(2 * ctx.rank)
    assert training.weights() == {1}
    assert threads - {threading.main_thread()}


def test_backward_may_use_a_stream_of_its_own(ctx):
    with torch.cuda.stream(torch.cuda.Stream()):
        training = Copying(ctx.comm).warm_up()
        training.step(2 * ctx.rank)
        assert training.weights() == {1}


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("buckets_sent", [0, 1])
def test_no_step_reaches_the_weights_after_a_peer_has_failed(ctx, buckets_sent, is_wrapped):
    def fail(_):
        raise MemoryError

    with ms.Comm(ctx.mpi) as comm:
        training = Copying(comm, hook=updating_hook if is_wrapped else allreduce_hook).warm_up()
        if ctx.rank == 1:
            training.layers[-1 - buckets_sent].register_hook(fail)
            with pytest.raises(MemoryError):
                training.step(7)
            return
        with pytest.raises(ms.PeerError, match="rank 1"):
            training.step(5)
        training.update()  # as a program might that catches the error
        assert training.weights() <= ({0, 6} if is_wrapped else {0})


def test_no_step_reaches_the_weights_after_a_time_out(ctx, monkeypatch):
    monkeypatch.setenv("MPISTREAM_TIMEOUT", "2")
    training = Copying(ctx.comm).warm_up()
    if ctx.rank == 0:
        with pytest.raises(ms.Timeout, match="all-reduce"):
            training.step(5)
        assert training.weights() == {0}
    ctx.barrier()


def test_a_capture_is_refused(ctx):
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        training = Copying(ctx.comm).warm_up()
        for _ in range(10):  # DDP times its first steps with events, which cannot be captured
            training.step(0)
        ctx.barrier()
        gradient = training.on_gpu(5)
    with (
        pytest.raises(ms.UsageError, match="make_graphed_callables"),
        torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream),
    ):
        training.model(gradient).backward(gradient)
    assert training.weights() == {0}
