"""A native queue, with the Python objects that its enqueued work still needs.

It outlives its Queue when that is dropped with work pending, or when events still refer to it.
"""

import math
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mpistream._arrays import gpu
from mpistream._base.errors import Timeout, UsageError
from mpistream._base.native import check, error_for, ffi, lib, result_of, text_of
from mpistream._fastpath import release_kernels
from mpistream._queues import kernels
from mpistream._runtime import lifetime, settings, trace
from mpistream._runtime.waiting import block_until

if TYPE_CHECKING:
    from mpistream._queues.numba_random import Loan

_BACKLOG_POLL_SECONDS = 0.02
_REPLAYS_AT_ONCE = 32
_FREED = "the queue has been freed"
_FORKED = "a forked child cannot use its parent's queue"

streams: set["Stream"] = set()  # all that have not been closed
orphans: set["Stream"] = set()  # those whose Queue has gone
unseen_failures: list[str] = []  # failures of dropped queues, which no call could raise


class Stream:
    def __init__(self, vendor: int, gpu_stream: int, owner: object, timeout: float | None) -> None:
        self.timeout = settings.timeout() if timeout is None else timeout
        self.is_traced = trace.record()
        arguments = self.timeout, vendor, ffi.cast("void*", gpu_stream)
        self.handle = result_of("ms_queue**", lib.ms_queue_create, *arguments)
        self._owner = owner  # the GPU stream's object, which must outlast the queue
        self.place = gpu.Place(vendor, lib.ms_queue_place(self.handle).device)
        self.spared: tuple[object, int] = None, 0  # a span, and a ticket up to which it is unused
        self.random_loan: Loan | None = None
        self.refusal: str | None = None  # why the queue takes no more work
        self.on_refusal: Callable[[], None] = lambda: None
        self._held: deque[list[Any]] = deque()  # [ticket, object], oldest first
        self.kernels: deque[Any] = deque()  # those that the fast path holds, and alone removes
        self._release_lock = threading.Lock()
        self._failure: BaseException | None = None
        self._outside_failure: Exception | None = None
        self._expired_at: int | None = None  # the ticket that a caller last gave up waiting for
        streams.add(self)

    @lifetime.finalizer
    def __del__(self) -> None:
        if hasattr(self, "refusal"):
            lib.ms_queue_destroy(self.handle)

    def ticket(self) -> int:
        return int(lib.ms_queue_ticket(self.handle))

    def is_idle(self) -> bool:
        return bool(lib.ms_queue_is_idle(self.handle))

    def has_unfinished(self) -> bool:
        """Whether some work has yet to run, or never will."""
        is_behind = lib.ms_queue_retired(self.handle) < self.ticket()
        return bool(is_behind or lib.ms_queue_has_failed(self.handle))

    def held(self) -> list[list[Any]]:
        """Returns [ticket, object] for each kernel or graph that may not have run yet."""
        if not lib.ms_queue_has_failed(self.handle):
            self.release()
        quick = ([ticket, kernels.Call(fn, args)] for fn, args, _, _, ticket in list(self.kernels))
        return sorted([*self._held, *quick], key=lambda entry: entry[0])

    def enqueue(self, function: Any, *args: Any) -> None:
        """Calls an ms_enqueue function, waiting for room in the backlog if need be."""
        if check(function(self.handle, *args)):
            return

        def retry(seconds: float) -> bool:
            lib.ms_queue_await_room(self.handle, min(seconds, _BACKLOG_POLL_SECONDS))
            return check(function(self.handle, *args))

        if not block_until(retry, self.timeout):
            raise self._backlog_timeout()

    def replay(self, graph: Any, times: int) -> None:
        """A GPU needs a launch for each replay, so a long run goes in parts, as room appears."""
        left = ffi.new("uint64_t*", times)

        def is_through(seconds: float) -> bool:
            before = left[0]
            is_done = check(lib.ms_enqueue_graph(self.handle, graph, left, seconds))
            return is_done or bool(left[0] < before)

        while True:
            if not block_until(is_through, self.timeout):
                raise self._backlog_timeout()
            if left[0] == 0:
                return

    def replay_by_caller(self, graph: Any, times: int, launch: Callable[[], None]) -> None:
        """Replays a graph that only `launch` can launch, and tells the core after each batch."""
        while True:
            self.replay(graph, 0)  # waits for room in the backlog
            if lib.ms_queue_has_failed(self.handle):
                return
            launched = 0
            try:
                while launched < min(times, _REPLAYS_AT_ONCE):
                    launch()
                    launched += 1
            finally:
                self.replay(graph, launched)
            if (times := times - launched) == 0:
                return

    def _backlog_timeout(self) -> Timeout:
        return Timeout(
            f"the queue's backlog stayed full for {self.timeout:g} s (MPISTREAM_TIMEOUT): "
            + self.describe()
        )

    def hold(self, thing: object, enqueue: Callable[[], None]) -> None:
        """Keeps `thing` alive until the work that `enqueue` adds has run."""
        self.release()
        entry = [math.inf, thing]
        self._held.append(entry)  # first, in case Ctrl-C comes just after the call
        try:
            enqueue()
        finally:
            entry[0] = self.ticket()

    def release(self) -> bool:
        """Drops the objects of finished work, and returns whether any are still held."""
        if self.kernels:
            release_kernels(self.kernels, lib.ms_queue_retired(self.handle))
        if self._held and self._release_lock.acquire(blocking=False):
            try:
                retired = lib.ms_queue_retired(self.handle)
                while self._held and self._held[0][0] <= retired:
                    self._held.popleft()
            finally:
                self._release_lock.release()
        return bool(self._held)

    def describe(self) -> str:
        return text_of(lib.ms_queue_describe(self.handle))

    def reach(self, ticket: int | None, seconds: float) -> bool:
        """Waits for a ticket, or for all work. Raises the failure that came first."""
        if self.refusal is _FORKED:
            raise UsageError(_FORKED)
        if ticket is None:
            status = lib.ms_queue_synchronize(self.handle, seconds)
        else:
            status = lib.ms_queue_await(self.handle, ticket, seconds)
        if (
            status <= lib.MS_PENDING
            or not lib.ms_queue_has_failed(self.handle)
            or lib.ms_in_kernel()
        ):
            return check(status)
        if self._failure is None:
            if status == lib.MS_ERR_KERNEL:
                self._failure = kernels.take_exception(lib.ms_queue_fault(self.handle))
            else:
                self._failure = self._outside_failure or error_for(status)
            self._refuse(f"the queue has failed, and can only be freed: {self._failure!r}")
        raise self._failure

    def wait(self, ticket: int | None, timeout: float, call: str) -> None:
        awaited = self.ticket() if ticket is None else ticket
        try:
            is_reached = block_until(lambda seconds: self.reach(ticket, seconds), timeout)
        except KeyboardInterrupt:
            self._expired_at = awaited
            raise
        finally:
            self.release()
            lifetime.collect()
        if not is_reached:
            self._expired_at = awaited
            raise Timeout(f"{call} timed out after {timeout:g} s: {self.describe()}")
        if self.random_loan is not None and not self.has_unfinished():
            self.random_loan.give_back()

    def abort(self) -> None:
        if self.refusal is _FORKED:
            return
        check(lib.ms_queue_abort(self.handle))
        self._refuse("the queue was aborted, and can only be freed")
        self.release()

    def fail(self, error: Exception) -> None:
        """Fails the queue from any thread, for a reason that the core cannot know."""
        if not lib.ms_queue_has_failed(self.handle):
            self._outside_failure = error
            check(lib.ms_queue_abort(self.handle))

    def has_ended_well(self) -> bool:
        return self.refusal is _FREED and lib.ms_queue_retired(self.handle) >= self.ticket()

    def finish_sends(self) -> None:
        """Enqueues the waits that started sends lack, since a peer may be counting on them."""
        if self.refusal is None:
            self.enqueue(lib.ms_enqueue_wait_senders)

    def drain(self) -> None:
        """Waits for the enqueued work, unless the user has already given up on it."""
        if self.refusal is not None:
            return
        if self._expired_at is not None and lib.ms_queue_retired(self.handle) < self._expired_at:
            message = f"aborting queued work that a wait gave up on: {self.describe()}"
            self.abort()
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        else:
            self.wait(None, math.inf, "free")

    def close(self) -> None:
        """Ends the stream; or, if an aborted kernel is still running, leaves it for later."""
        if self.refusal is _FORKED:
            return
        self._refuse(_FREED, replace=True)
        if lib.ms_queue_close(self.handle) == lib.MS_OK:
            streams.discard(self)
            orphans.discard(self)
            self._held.clear()
            self.kernels.clear()
        else:
            orphans.add(self)

    def close_unattended(self) -> None:
        """Closes an idle stream whose Queue is gone. A failure can then only be a warning."""
        if lib.ms_in_kernel():
            return
        try:
            orphans.remove(self)
        except KeyError:  # another thread is closing it
            return
        try:
            if self.refusal is None:
                self.reach(None, 0.0)
        except Exception as error:
            message = f"a queue failed, and was dropped without synchronize: {error!r}"
            unseen_failures.append(message)
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        finally:
            self.close()

    def check_usable(self) -> None:
        if self.refusal is not None:
            raise UsageError(self.refusal)

    def _refuse(self, reason: str, *, replace: bool = False) -> None:
        if self.refusal is None or replace:
            self.refusal = reason
        self.on_refusal()


def live_streams() -> list[Stream]:
    """Omits the streams that the user has aborted, or whose failure has been raised."""
    return [stream for stream in list(streams) if stream.refusal is None]


def _close_idle_orphans() -> None:
    for stream in list(orphans):
        if stream.is_idle():
            stream.close_unattended()


def _disown_all() -> None:
    for stream in streams:
        stream._refuse(_FORKED, replace=True)


lifetime.registries.append(streams)
lifetime.collectors.append(_close_idle_orphans)
# A forked child lacks the queues' threads, but shares their flags.
os.register_at_fork(after_in_child=_disown_all)
