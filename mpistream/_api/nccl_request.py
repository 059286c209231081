"""The request of `algorithm="nccl"`. The core runs its barrier, and this launches NCCL beside it.

Ranks may start their requests in any order, so each has a communicator of its own. NCCL's kernel
waits for ever for a lost peer, so a thread aborts the communicator when a queue fails.
"""

import math
import threading
import time
import weakref
from collections.abc import Iterator
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from mpistream._api.matching import match
from mpistream._api.request import Request, TwoPhaseRequest
from mpistream._arrays import gpu
from mpistream._base.errors import Error, PeerError, TransportError, UsageError
from mpistream._base.native import address_of, check, ffi, lib, result_of
from mpistream._queues.stream import Stream
from mpistream._requests.nccl_collectives import NcclBinding
from mpistream._runtime import lifetime, nccl, settings
from mpistream._runtime.waiting import in_background

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.calls import Agreement
    from mpistream._runtime.context import Context

_SECONDS_BETWEEN_LOOKS = 0.1
_FIRST_SERIES = (
    lib.MS_FIRST_FREE_SERIES + 1
)  # Each request has a series, in which to say it failed.

_watched: weakref.WeakSet["Launcher"] = weakref.WeakSet()
_watcher_lock = threading.Lock()
_watcher: threading.Thread | None = None


def _watch() -> None:
    while True:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        with _watcher_lock:
            launchers = list(_watched)
        while launchers:
            launchers.pop().look_for_failure()


def _begin_watching(launcher: "Launcher") -> None:
    global _watcher
    with _watcher_lock:
        _watched.add(launcher)
        if _watcher is None:
            _watcher = threading.Thread(target=_watch, name="ms-nccl", daemon=True)
            _watcher.start()


class _Ending:
    """Destroys a communicator when it is dropped."""

    def __init__(self, communicator: nccl.Communicator, kept: object) -> None:
        self._communicator, self._kept = communicator, kept

    @lifetime.finalizer
    def __del__(self) -> None:
        self._communicator.end(is_abrupt=False, kept=self._kept)


class Launcher:
    """Enqueued work and graphs hold it, so it may outlive its request."""

    def __init__(self, context: "Context", binding: NcclBinding, name: str, sequence: int) -> None:
        self._context, self._binding, self._name = context, binding, name
        self._series, self._place = _FIRST_SERIES + sequence, binding.place
        self.communicator = nccl.Communicator(binding.place)
        self._side_stream: Any = None
        self._latest: tuple[Stream, float] | None = None  # The call ends at that ticket.
        self._capturing: set[Stream] = set()  # Their graphs may run it at any time.
        self.abortion: futures.Future[Any] | None = None
        self._lock = threading.Lock()

    @lifetime.finalizer
    def __del__(self) -> None:
        if hasattr(self, "_lock"):  # Destroying frees GPU memory, which must not be behind a wait.
            ending = _Ending(self.communicator, (self._binding, self._side_stream))
            lib.ms_gpu_end_lease_when_quiet(lifetime.lease(ending))

    def launch(self, queue: Stream, stream: int, is_forked: bool) -> None:
        """A forked call runs in a side stream until `join`, so that it does not block this one."""
        with self._lock:
            if self.abortion is not None:
                return queue.fail(self._named(PeerError("it was given up after a failure")))
            self._note_use(queue, stream, math.inf if is_forked else queue.ticket() + 1)
        if is_forked:
            if self._side_stream is None:
                made = result_of("ms_gpu_stream**", lib.ms_gpu_side_stream, *self._in(stream))
                self._side_stream = ffi.gc(made, lib.ms_gpu_side_stream_free)
            side = lib.ms_gpu_side_stream_handle(self._side_stream)
            check(lib.ms_gpu_follow(self._place, side, ffi.cast("void*", stream)))
            stream = address_of(side)
        elif stream in gpu.LEGACY_STREAMS:
            stream = 0
        try:
            self.communicator.launch(self._binding.function, self._binding.arguments, stream)
        except TransportError as error:
            self.give_up(error)
        return None

    def join(self, queue: Stream, stream: int) -> None:
        self._note_use(queue, stream, queue.ticket() + 1)
        side = lib.ms_gpu_side_stream_handle(self._side_stream)
        check(lib.ms_gpu_follow(*self._in(stream), side))

    def look_for_failure(self) -> None:
        if self.abortion is not None:
            return
        try:
            self.communicator.check()
            self.check_peers()
        except Error as error:
            self.give_up(error)
        else:
            if any(lib.ms_queue_has_failed(one.handle) for one in self._users()):
                self.give_up(None)

    def check_peers(self) -> None:
        with lifetime.held_open(self._context) as handle:
            if handle is not None:
                check(lib.ms_comm_check_leavers(handle, self._series, 1))

    def give_up(self, cause: Error | None) -> None:
        """Ends NCCL's kernels, here and on the peers. A queue fails first, as its data is wrong."""
        with self._lock:
            if self.abortion is not None:
                return
            for queue in self._users():
                queue.fail(self._named(cause or PeerError("another queue that ran it has failed")))
            self.abortion = self.communicator.end(is_abrupt=True, kept=self._binding)
        with lifetime.held_open(self._context) as handle, suppress(Error):
            if handle is not None and not isinstance(cause, PeerError):
                why = (
                    f"has failed in NCCL: {cause}"
                    if cause
                    else "has given it up, as its queue ended"
                )
                check(lib.ms_comm_leave(handle, self._series, 0, why.encode(errors="replace")))

    def _named(self, error: Error) -> Error:
        return type(error)(f"{self._name}: {error}")

    def _users(self) -> list[Stream]:
        """Returns the queues on which the call may be unfinished."""
        users = [one for one in list(self._capturing) if not one.has_ended_well()]
        if (latest := self._latest) and lib.ms_queue_retired(latest[0].handle) < latest[1]:
            users.append(latest[0])
        return users

    def _note_use(self, queue: Stream, stream: int, ticket: float) -> None:
        if gpu.capture_id(self._place, stream):
            self._capturing.add(queue)
        else:
            self._latest = queue, ticket

    def _in(self, stream: int) -> tuple[gpu.Place, Any]:
        return self._place, ffi.cast("void*", stream)


class NcclRequest(TwoPhaseRequest):
    def __init__(
        self, owner: object, context: "Context", binding: NcclBinding, name: str, sequence: int
    ) -> None:
        super().__init__(owner, context, binding, name, sequence)
        self._launcher: Launcher | None = Launcher(context, binding, name, sequence)
        self._needs_polling = True
        # These two copy between the user's arrays and contiguous ones. They have no peers.
        self._before, self._after = (
            Request(owner, context, copies, name, sequence=0) if copies else None
            for copies in (binding.before, binding.after)
        )
        match(*filter(None, [self._before, self._after]))

    @property
    def transport(self) -> str | None:
        return super().transport and "nccl"

    def explain(self) -> str:
        if self._routes is None:
            return super().explain()
        return f"{self._name}: nccl, beside a barrier that watches the peers\n{super().explain()}"

    def free(self) -> None:
        if (launcher := self._launcher) is not None and not lifetime.is_forked_child():
            launcher.look_for_failure()
            if launcher.abortion and not launcher._capturing:  # An abort waits for graphs.
                futures.wait([launcher.abortion], min(settings.timeout_or_default(), 1e6))
        super().free()

    def _ready_launcher(self) -> Launcher:
        if self._routes is None or self._launcher is None:  # The barrier is matched before NCCL.
            raise UsageError(f"{self._name}: the request is not matched; call match first")
        return self._launcher

    def _give_up(self) -> bool:
        self._before = self._after = self._launcher = None
        return super()._give_up()

    def _await(self, agreement: "Agreement") -> None:
        super()._await(agreement)
        self._number = agreement.number

    def _rest_of_match(self) -> Iterator[None]:
        context, launcher = self._context, self._launcher
        assert launcher is not None
        while not check(lib.ms_request_test_match(self._handle())):
            yield
            check(lib.ms_comm_poll(context.handle))
        communicator = launcher.communicator
        try:
            if context.rank == 0:
                unique_id = communicator.new_id()
                for peer in range(1, context.size):
                    context.send_object(unique_id, peer, self._number)
            else:
                while not (message := context.probe_object(0, self._number)):
                    launcher.check_peers()
                    yield
                unique_id = message.recv()
            made = in_background(
                partial(communicator.connect, unique_id, context.rank, context.size)
            )
            while not made.done():
                launcher.check_peers()
                yield
            made.result()
        except Error as error:
            launcher.give_up(error)
            raise
        _begin_watching(launcher)
