"""Runs all-reduces while the backward pass goes on, and gives torch a future for each.

A future completes only once the host has seen its all-reduce succeed, also on a GPU. So nothing
that follows can use gradients that were not averaged.
"""

from abc import ABC, abstractmethod
from concurrent import futures
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

import torch

from mpistream._api.event import Event
from mpistream._api.queue import Queue
from mpistream._api.request import Request
from mpistream._base.errors import Error, UsageError
from mpistream._runtime.waiting import in_background
from mpistream.torch._side_stream import SideStream


class Delivery(torch.futures.Future):  # type: ignore[misc]
    """The future of `average` times `factor`, which is left in `target`."""

    def __init__(self, average: torch.Tensor, factor: float, target: torch.Tensor) -> None:
        super().__init__(devices=[target.device] if target.is_cuda else None)
        self._average, self._factor, self._target = average, factor, target
        self._stream = torch.cuda.current_stream(target.device) if target.is_cuda else None
        self.event: Event | None = None

    def wait(self) -> torch.Tensor:
        if self.event is not None and not self.done():
            # The wait below raises it again, once the target has been zeroed.
            with suppress(Error):
                self.event.wait()  # Ctrl-C can interrupt this wait, unlike torch's.
        return super().wait()

    def succeed(self) -> None:
        with self._in_backwards_stream():
            if self._factor != 1:
                self._average.mul_(self._factor)
            if self._target is not self._average:
                self._target.copy_(self._average)
            self.set_result(self._target)

    def fail(self, error: Exception) -> None:
        with self._in_backwards_stream():
            # Torch's wrappers step the optimizer anyway. Copying zeros loads no kernel.
            self._target.copy_(torch.zeros_like(self._target, device="cpu"))
            self.set_exception(error)

    def _in_backwards_stream(self) -> AbstractContextManager[object]:
        return nullcontext() if self._stream is None else torch.cuda.stream(self._stream)


class Runner(ABC):
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._pending: list[Delivery] = []
        self._latest_thread: futures.Future[None] | None = None

    def start(self, request: Request, delivery: Delivery) -> None:
        """Starts the request. Its future completes in `flush`, which can raise a failure or
        KeyboardInterrupt; neither would interrupt DDP's own wait for the future."""
        self._pending.append(delivery)
        self._start(request)

    def run(self, request: Request, delivery: Delivery) -> None:
        """Like `start`, but a thread completes the future, as a wrapping hook may block on it."""
        self._start(request)
        self._await_started()
        delivery.event = self._queue.enqueue_event()
        deliver = partial(_deliver, delivery, delivery.event, self._latest_thread)
        self._latest_thread = in_background(deliver)

    def flush(self) -> None:
        """Completes every future, or raises."""
        if not self._pending and self._latest_thread is None:
            return
        self._await_started()
        self._queue.synchronize()
        while self._pending:
            self._pending.pop(0).succeed()
        self._join_threads()

    def abort(self) -> None:
        self._queue.abort()
        self._pending.clear()
        with suppress(Exception):  # Another exception is already being raised.
            self._join_threads()

    def _join_threads(self) -> None:
        thread, self._latest_thread = self._latest_thread, None
        if thread is not None:
            thread.result()

    @abstractmethod
    def _start(self, request: Request) -> None: ...

    @abstractmethod
    def _await_started(self) -> None: ...


def _deliver(delivery: Delivery, event: Event, previous: "futures.Future[None] | None") -> None:
    try:
        if previous is not None:
            previous.result()  # Callbacks may make collective calls, so they must keep their order.
        event.wait()
        delivery.succeed()
    except Exception as error:
        delivery.fail(error)
        raise


class HostRunner(Runner):
    """Defers its waits, which would spin on backward's core. Starts progress without them."""

    def __init__(self) -> None:
        super().__init__(Queue())

    def _start(self, request: Request) -> None:
        self._queue.enqueue_start(request)

    def _await_started(self) -> None:
        self._queue.enqueue_wait()


class GpuRunner(Runner):
    """Uses a side stream, which waits for the backward pass's stream before each bucket."""

    def __init__(self, device: torch.device) -> None:
        self._side = SideStream(device)
        with torch.cuda.device(device):
            super().__init__(Queue(self._side.stream))

    def _start(self, request: Request) -> None:
        self._side.follow_caller()
        self._queue.enqueue(request)

    def _await_started(self) -> None:
        """Does nothing, as `_start` has enqueued the wait too."""


def runner_on(device: torch.device) -> Runner:
    if device.type not in ("cpu", "cuda"):  # ROCm's GPUs are "cuda" too
        raise UsageError(f"the model is on {device}, which is neither the host nor a GPU")
    return HostRunner() if device.type == "cpu" else GpuRunner(device)
