"""Runs all-reduces beside backward, and stands for each with a torch future."""

from collections.abc import Callable

import torch

from mpistream._errors import Error, UsageError
from mpistream._queue import Queue
from mpistream._request import Request


class _HostFuture(torch.futures.Future):  # type: ignore[misc]
    def __init__(self, flush: Callable[[], None]) -> None:
        super().__init__()
        self._flush = flush

    def wait(self) -> torch.Tensor:
        """A hook that wraps ours may wait at once, on the only thread that could complete it."""
        if not self.done():
            self._flush()
        return super().wait()


class HostRunner:
    """Only starts go into the queue during backward, and its worker advances them unasked.

    A wait would spin on the core that backward needs. The waits come in `flush`, on the caller's
    thread, where a failure or Ctrl-C can be raised: neither would reach DDP's wait for a future.
    """

    def __init__(self) -> None:
        self._queue = Queue()
        self._pending: list[tuple[torch.futures.Future, torch.Tensor]] = []

    def start(self, request: Request, result: torch.Tensor) -> torch.futures.Future:
        future = _HostFuture(self.flush)
        self._pending.append((future, result))
        self._queue.enqueue_start(request)
        return future

    def flush(self) -> None:
        """Afterwards no future needs another call to complete."""
        if not self._pending:
            return
        self._queue.enqueue_wait()
        self._queue.synchronize()
        pending, self._pending = self._pending, []
        for future, result in pending:
            future.set_result(result)

    def synchronize(self) -> None:
        self.flush()

    def abort(self) -> None:
        self._queue.abort()
        pending, self._pending = self._pending, []
        for future, _ in pending:
            future.set_exception(Error("the all-reduce was given up, as backward failed"))


class GpuRunner:
    """Starts and waits go into a side stream, which events order with backward's own."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device, priority=-1)  # ahead of backward's kernels
        with torch.cuda.device(device):
            self._queue = Queue(self._stream)

    def start(self, request: Request, result: torch.Tensor) -> torch.futures.Future:
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        self._queue.enqueue(request)
        future = torch.futures.Future(devices=[self._device])
        with torch.cuda.stream(self._stream):
            future.set_result(result)  # records an event, which DDP makes its stream wait for
        return future

    def flush(self) -> None:
        """Raises a failure that is known by now. It does not wait."""
        self._queue.enqueue_event().test()

    def synchronize(self) -> None:
        self._queue.synchronize()

    def abort(self) -> None:
        self._queue.abort()


Runner = HostRunner | GpuRunner


def runner_on(device: torch.device) -> Runner:
    if device.type not in ("cpu", "cuda"):  # ROCm's GPUs are "cuda" too
        raise UsageError(f"the model is on {device}, which is neither the host nor a GPU")
    return HostRunner() if device.type == "cpu" else GpuRunner(device)
