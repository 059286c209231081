"""The handles that torch's calls return."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from mpistream._base.errors import Error, Timeout
from mpistream._runtime.waiting import poll_until
from mpistream.torch import _backward
from mpistream.torch._backend.errors import for_torch
from mpistream.torch._backend.worker import Job

# Older releases drop a Work's Python half when they return it to C++, whose wait then never ends.
_IS_DROPPED_EARLY = torch.__version__ < "2.13"
_dropped: deque["Work"] = deque(maxlen=1 << 13)


class _Thread(threading.local):
    callbacks = 0  # It counts the futures' callbacks that this thread is inside.


this_thread = _Thread()


def _future_on(tensors: Sequence[torch.Tensor]) -> torch.futures.Future:
    return torch.futures.Future(devices=list({one.device for one in tensors if one.is_cuda}))


class Work(dist.Work):  # type: ignore[misc]
    """A call that has already finished. Its subclasses are those that may not have."""

    _is_awaited = False

    def __init__(self, results: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._results: Sequence[Any] = results

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._is_awaited = True
        self._wait(timeout.total_seconds() if timeout else None)
        return True

    def _wait(self, seconds: float | None) -> None:
        pass

    def is_completed(self) -> bool:
        return True

    def exception(self) -> BaseException | None:
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def result(self) -> list[torch.Tensor]:
        return list(self._results)

    def get_future(self) -> torch.futures.Future:
        future = _future_on(results := self.result())
        future.set_result(results)
        return future

    if _IS_DROPPED_EARLY:

        def __del__(self) -> None:
            """Lives on, but without the tensors. A caller in C++ has its own references."""
            if not self._is_awaited:
                self._results = _WeakTensors(self._results)  # type: ignore[assignment]
                _dropped.append(self)


class _WeakTensors:
    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._references = [weakref.ref(tensor) for tensor in tensors]

    def __iter__(self) -> Any:
        for reference in self._references:
            if (tensor := reference()) is not None:
                tensor._fix_weakref()  # Only C++ may have been keeping it.
                yield tensor


class HostWork(Work):
    """A job that the host waits for. `finish` takes the seconds that it may wait, or None."""

    def __init__(
        self, results: Sequence[torch.Tensor], job: Job, finish: Callable[[float | None], None]
    ) -> None:
        super().__init__(results)
        self._job, self._finish = job, finish

    def _wait(self, seconds: float | None) -> None:
        try:
            self._finish(seconds)
        except Error as error:
            raise for_torch(error) from None

    def _order_stream(self) -> None:
        """Makes this thread's stream follow any GPU work that the job has enqueued."""

    def is_completed(self) -> bool:
        return self._job.done()

    def exception(self) -> BaseException | None:
        error = self._job.exception() if self._job.done() else None
        return error and for_torch(error)

    def get_future(self) -> torch.futures.Future:
        results = self.result()
        outcome = _future_on(results)
        # Only an exception in a callback makes an error that torch's C++ can see.
        future = outcome.then(torch.futures.Future.value)

        def complete(job: Job) -> None:
            this_thread.callbacks += 1
            try:
                if (error := job.exception()) is None:
                    self._order_stream()
                    outcome.set_result(results)
                else:
                    outcome.set_exception(_as_exception(for_torch(error)))
            finally:
                this_thread.callbacks -= 1

        self._job.add_done_callback(complete)
        return future


class CollectiveWork(HostWork):
    def get_future(self) -> torch.futures.Future:
        if _backward.is_running() and not (self._job.done() and self.is_success()):
            # DDP's own wait for the future would lose the error's class, and ignore Ctrl-C.
            _backward.at_end(partial(self._wait, None))
        return super().get_future()


def _as_exception(error: BaseException) -> Exception:
    return error if isinstance(error, Exception) else dist.DistBackendError(repr(error))


def ran_out(seconds: float) -> Timeout:
    return Timeout(f"wait() ran out of its timeout of {seconds:g} s; the operation goes on")


def wait_briefly(job: Job, seconds: float) -> None:
    if not futures.wait([job], seconds).done:
        raise ran_out(seconds)
    job.result()


class GpuWork(Work):
    """Stands for the work so far in a side stream. `failure` returns the group's, if it has one."""

    def __init__(
        self,
        results: Sequence[torch.Tensor],
        stream: torch.cuda.Stream,
        failure: Callable[[], BaseException | None],
    ) -> None:
        super().__init__(results)
        self._stream, self._failure = stream, failure
        self._event = stream.record_event()

    def _wait(self, seconds: float | None) -> None:
        """Orders the caller's stream. Only with a time-out does it block, as NCCL's does."""
        torch.cuda.current_stream(self._stream.device).wait_event(self._event)
        if seconds and not poll_until(self.is_completed, seconds):
            raise for_torch(ran_out(seconds))
        if error := self.exception():
            raise error

    def is_completed(self) -> bool:
        return bool(self._event.query())

    def exception(self) -> BaseException | None:
        return self._failure()

    def get_future(self) -> torch.futures.Future:
        """The future is complete at once, and whoever uses it waits in their own stream."""
        if error := self.exception():
            raise error
        with torch.cuda.stream(self._stream):
            return super().get_future()
