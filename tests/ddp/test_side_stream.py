"""The hook's order of work on a GPU, over the double. Torch's kernels cannot run there, so
CuPy's streams and arrays stand in for its own, and a small class for its future."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.ddp_row import IS_RANK, ON_TORCH
from harness.exchange import wait_until
from harness.gpu_double import statistics

import mpistream as ms

if IS_RANK:
    import cupy
    import torch
    from harness import gpu_context

    from mpistream.torch._runners import GpuRunner

    class Stream(cupy.cuda.Stream):
        def __init__(self, device, priority):
            super().__init__(non_blocking=True)

        def wait_stream(self, other):
            self.wait_event(other.record())


pytestmark = ON_TORCH


class Future:
    """As c10::ivalue::Future does, it records an event when it is set, and waits in a stream."""

    def __init__(self, devices):
        assert devices

    def set_result(self, value):
        self._value, self._event = value, cupy.cuda.get_current_stream().record()

    def wait(self):
        cupy.cuda.get_current_stream().wait_event(self._event)
        return self._value


@pytest.fixture
def gpu(ctx, monkeypatch):
    """A runner, a matched all-reduce and its buffer, with backward's stream current."""
    if ctx is None:  # the ranks have the real one
        yield None
        return
    gpu_context.prepare()
    monkeypatch.setattr(torch.futures, "Future", Future)
    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: cupy.cuda.get_current_stream())
    with cupy.cuda.Stream(non_blocking=True):
        buffer = ctx.comm.zeros(3000, "float32", like=cupy.empty(1))
        request = ctx.comm.allreduce_init(buffer, buffer, op="avg")
        ms.match(request)
        runner = GpuRunner("the GPU")
        buffer += 1
        runner.start(request, buffer).wait()
        runner.synchronize()
        yield runner, request, buffer


def test_steps_are_ordered_by_events_and_the_host_never_waits(ctx, gpu):
    runner, request, buffer = gpu
    gate = threading.Event()
    backward = ms.Queue(cupy.cuda.get_current_stream())
    ctx.queue.enqueue_kernel(gate.wait, 30)
    backward.enqueue_wait(ctx.queue.enqueue_event())  # so nothing below can run yet
    before = statistics("host_synchronizations")
    for _ in range(5):
        buffer += 2 * ctx.rank
        result = runner.start(request, buffer)
        runner.flush()
        assert result.wait() is buffer
    assert statistics("host_synchronizations") == before
    assert not cupy.cuda.get_current_stream().done
    gate.set()
    backward.free()
    assert (buffer.get() == 6).all()


def test_backward_may_run_on_a_thread_of_its_own(ctx, gpu):
    runner, request, buffer = gpu
    device, stream = cupy.cuda.Device(), cupy.cuda.get_current_stream()
    buffer += 2 * ctx.rank

    def hook():
        with device, stream:
            future = runner.start(request, buffer)
            runner.flush()
        return future

    with ThreadPoolExecutor(1) as autograd:
        assert (autograd.submit(hook).result().wait().get() == 2).all()


def test_a_failure_is_raised_by_a_later_step(ctx, gpu):
    runner, request, buffer = gpu
    ctx.barrier()
    if ctx.rank == 1:
        runner.abort()
        return
    runner.start(request, buffer).wait()
    with pytest.raises(ms.PeerError, match="rank 1"):
        wait_until(runner.flush)
