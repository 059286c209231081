"""Queues."""

import math
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Self

from mpistream._api.event import Event
from mpistream._api.graph import Graph
from mpistream._api.loop import Loop
from mpistream._api.nccl_request import NcclRequest
from mpistream._api.nccl_starts import NcclStarts
from mpistream._api.request import Request, as_request
from mpistream._arrays import gpu, gpu_streams
from mpistream._arrays.buffers import Buffer
from mpistream._arrays.gpu_streams import UserStream
from mpistream._base.arguments import integer, seconds
from mpistream._base.errors import UsageError
from mpistream._base.native import address_of, check, ffi, lib, refuse_in_kernel
from mpistream._fastpath import QueueBase
from mpistream._queues import gpu_capture, kernels, pending
from mpistream._queues.host_recording import ChangeDetector
from mpistream._queues.stream import Stream, orphans, streams
from mpistream._runtime import lifetime, trace


def _open_requests() -> Iterator[tuple[str, list[Buffer], bool]]:
    """Another thread may be writing its own requests' buffers, so those are left out."""
    for context in list(lifetime.contexts):
        for request in context.live_requests():
            if request._arrives_early or request._thread == threading.get_ident():
                yield request._name, request._buffers, request._arrives_early


class Queue(QueueBase):
    """A stream of starts, waits and kernels, which run in order while the caller goes on.

    `Queue()` runs on the host. `Queue(stream)` puts its work into a CUDA or HIP stream, among
    whatever else you launch there. Enqueueing blocks only when 65,536 operations are pending, or
    512 on a GPU. Leaving a `with` block waits for the work, or aborts it after an exception.
    """

    # QueueBase has enqueue, enqueue_start, enqueue_wait, enqueue_kernel and synchronize. When its
    # fast path does not apply, it calls the method here that has that name after an underscore.

    _timeout: float | None = None  # a subclass's replacement for MPISTREAM_TIMEOUT

    def __init__(self, stream: Any = None) -> None:
        self._recording: Graph | None = None
        self._change_detector: ChangeDetector | None = None  # set while a host queue records
        self._gpu_stream: UserStream | None = None
        self._captured_stream: UserStream | None = None  # differs for a default stream
        self._nccl = NcclStarts()
        if stream is None:
            self._stream = Stream(lib.MS_HOST, 0, None, self._timeout)
        else:
            handle = gpu_streams.handle_of(stream)
            self._stream = Stream(gpu.vendor(), handle, stream, self._timeout)
            place = self._stream.place
            self._gpu_stream = self._captured_stream = UserStream(place, handle, stream)
            if (captured := address_of(lib.ms_queue_capture_stream(self._stream.handle))) != handle:
                self._captured_stream = UserStream(place, captured)
        if not self._stream.is_traced:
            self._kernels = self._stream.kernels
        self._open_fast_path()
        queue = weakref.ref(self)
        self._stream.on_refusal = lambda: setattr(queue(), "_address", 0) if queue() else None

    @property
    def stream(self) -> Any:
        """The GPU stream that it was made with; None on the host."""
        return self._gpu_stream.stream if self._gpu_stream else None

    def enqueue_graph(self, graph: Graph, times: int = 1, until: Any = None) -> None:
        """Replay a graph that this queue recorded, with no Python between its steps.

        `until` is a one-element integer or bool array on the queue's device. The stream reads it
        before each replay, and stops once it is not zero. Ranks must reach the same verdict.
        """
        self._stream.check_usable()
        if not isinstance(graph, Graph):
            raise UsageError(f"enqueue_graph takes a graph, not {type(graph).__name__}")
        times = integer("times", times, 0, 2**63 - 1)
        if until is not None:
            self._check_not_recording("a loop with until=")
        loop = None if until is None else Loop(graph, until, self._stream.place)
        for request in graph._movable:
            request._check_memory()
        if graph._may_draw:
            self._lend_generators()
        graph._note_replay()
        with self._in_foreign_capture():
            if loop is None:
                self._hold(graph, partial(self._replay, graph, times))
            else:
                self._hold(loop, partial(self._loop, loop, times))
        if self._recording is not None:
            self._recording._movable |= graph._movable

    def enqueue_event(self) -> Event:
        """An event that stands for the work enqueued so far."""
        self._check_not_recording("enqueue_event")
        self._stream.enqueue(lib.ms_enqueue_event)
        return Event(self._stream)

    @contextmanager
    def record(self) -> Iterator[Graph]:
        """Collect the block's enqueue calls into a graph, and run none of them.

        The graph must wait for all that it starts. On a GPU the stream is current and captured, so
        whatever the block launches there is replayed too. On the host, only kernels are.
        """
        self._stream.check_usable()
        graph = Graph()
        capturing = self._capturing(graph)
        # Frame 2 is the user's, above this generator's and contextlib's.
        detects_changes = self._gpu_stream is None and self._recording is None
        detector = ChangeDetector(sys._getframe(2), _open_requests()) if detects_changes else None
        with self._in_foreign_capture():
            check(lib.ms_queue_begin_graph(self._stream.handle, graph._launch is not None))
        self._recording, self._change_detector = graph, detector
        pending.thread.recordings += 1
        self._address = 0  # closes the fast path, since the graph must keep each request alive
        handle = ffi.new("ms_graph**")
        try:
            with capturing:
                yield graph
            if detector is not None:
                detector.check()
        except Exception as error:
            if gpu_capture.is_about_capture(error):
                raise UsageError(f"the record() block cannot be captured: {error}") from error
            raise
        finally:
            self._recording = self._change_detector = None
            pending.thread.recordings -= 1
            self._open_fast_path()
            status = lib.ms_queue_end_graph(self._stream.handle, handle)
            native = ffi.gc(handle[0], lib.ms_graph_free)
        check(status)
        graph._native = native

    def abort(self) -> None:
        """Give up the enqueued work. The queue and its requests can then only be freed.

        Peers that wait for those requests get a PeerError. A running kernel is not interrupted.
        """
        self._stream.abort()

    def free(self) -> None:
        """Wait for the enqueued work, and end the stream. It is safe to repeat.

        It raises a failure that `synchronize` has not. Work that a wait has already timed out on
        is aborted, as are starts that have no wait.
        """
        refuse_in_kernel()
        try:
            self._stream.drain()
        except KeyboardInterrupt:
            self._stream.abort()
            raise
        finally:
            self._stream.close()
            lifetime.collect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None:
            self.abort()
        self.free()

    @lifetime.finalizer
    def __del__(self) -> None:
        stream = getattr(self, "_stream", None)
        del self._kernels
        if stream in streams:
            orphans.add(self._stream)
            lifetime.collect_in_finalizer()

    def _enqueue(self, *requests: Request) -> None:
        self._start(lib.ms_enqueue, requests, "enqueue")

    def _enqueue_start(self, *requests: Request) -> None:
        self._start(lib.ms_enqueue_start, requests, "enqueue_start")

    def _start(self, function: Any, requests: tuple[Request, ...], call: str) -> None:
        self._stream.check_usable()
        handles = [as_request(request, call)._handle() for request in requests]
        nccl = [one for one in requests if isinstance(one, NcclRequest) and one._ready_launcher()]
        movable = [request for request in requests if request._may_move]
        for request in movable:
            request._check_memory()
        with self._in_foreign_capture():
            self._stream.enqueue(function, handles, len(handles))
        if self._recording is not None:
            self._recording._parts += requests
            self._recording._movable.update(movable)
        if nccl:
            self._nccl.start(self, nccl, is_awaited=call == "enqueue")

    def _enqueue_kernel(self, fn: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        self._stream.check_usable()
        if not callable(fn):
            raise UsageError(f"a kernel must be callable, not {type(fn).__name__}")
        if self._change_detector is not None:
            self._change_detector.watch_arguments((*args, *kwargs.values()))
        if stream := self._captured_stream if self._recording else self._gpu_stream:
            self._enqueue_launcher(stream, partial(fn, **kwargs) if kwargs else fn, args)
            return
        if kwargs:
            fn, args = kernels.without_keywords(fn, args, kwargs)
        call = kernels.bind(fn, args)
        if call.may_draw:
            self._lend_generators()
        if self._recording is None:
            kernels.note_call(call)
        self._enqueue_call(call)

    def _enqueue_launcher(
        self, stream: UserStream, fn: Callable[..., object], args: tuple[Any, ...]
    ) -> None:
        with self._in_foreign_capture() as captured:
            launch = partial(self._launch, captured or stream, fn, args)
            if captured is None:
                self._hold(kernels.Call(fn, args), launch)
            else:
                lease = lifetime.lease((fn, args))
                check(lib.ms_queue_end_lease_with_capture(self._stream.handle, lease))
                launch()

    def _enqueue_call(self, call: kernels.Call) -> None:
        name = trace.name_of(call.function) if self._stream.is_traced else ffi.NULL
        time = ffi.from_buffer("int[]", call.time) if call.time else ffi.NULL
        arguments = lib.ms_enqueue_kernel, call.native, call.context, name, time
        self._hold(call, partial(self._stream.enqueue, *arguments))

    def _lend_generators(self) -> None:
        from mpistream._queues.numba_random import Loan

        if self._recording is not None:
            self._recording._may_draw = True
            return
        self._stream.random_loan = self._stream.random_loan or Loan()
        if take_over := self._stream.random_loan.lend():
            self._enqueue_call(kernels.bind(take_over, ()))

    def _enqueue_wait(self, *awaited: Request | Event) -> None:
        self._stream.check_usable()
        with self._in_foreign_capture():
            if awaited:
                self._wait_for(awaited)
            else:
                self._stream.enqueue(lib.ms_enqueue_wait_all)
        self._nccl.join(self, awaited or None)

    def _wait_for(self, awaited: tuple[Request | Event, ...]) -> None:
        events = [item for item in awaited if isinstance(item, Event)]
        requests = [item for item in awaited if not isinstance(item, Event)]
        handles = [as_request(request, "enqueue_wait")._handle() for request in requests]
        if events:
            self._check_not_recording("a wait for an event")
        if handles:
            self._stream.enqueue(lib.ms_enqueue_wait, handles, len(handles))
        for event in events:
            other = event._stream
            follow = partial(self._stream.enqueue, lib.ms_enqueue_wait_ticket, other.handle)
            self._hold(other, partial(follow, event._ticket))

    def _synchronize(self, timeout: float | None = None) -> None:
        self._check_not_recording("synchronize")
        limit = math.inf if timeout is None else seconds("timeout", timeout)
        self._stream.wait(None, limit, "synchronize")
        self._holds_objects = self._stream.release()

    def _open_fast_path(self) -> None:
        """A GPU queue has no fast path, since that path holds the GIL and a driver may block."""
        if self._gpu_stream is None and self._stream.refusal is None:
            self._address = address_of(self._stream.handle)

    def _in_foreign_capture(self) -> AbstractContextManager[UserStream | None]:
        """Diverts work into a capture that the user or a library began, and yields its stream."""
        if self._gpu_stream is None or self._recording is not None:
            return nullcontext()
        captured = self._gpu_stream.foreign_capture()
        return nullcontext() if captured is None else self._diverted_to(captured)

    @contextmanager
    def _diverted_to(self, stream: UserStream) -> Iterator[UserStream]:
        lib.ms_queue_divert(self._stream.handle, ffi.cast("void*", stream.handle))
        try:
            yield stream
        finally:
            lib.ms_queue_divert(self._stream.handle, ffi.NULL)

    def _capturing(self, graph: Graph) -> AbstractContextManager[None]:
        if self._captured_stream is None:
            return nullcontext()
        graph._parts.append(capture := gpu_capture.Capture())
        graph._launch = capture.launch
        return capture.of(self._captured_stream)

    def _replay(self, graph: Graph, times: int) -> None:
        if graph._launch is None or self._gpu_stream is None:
            self._stream.replay(graph._handle(), times)
            return
        with self._gpu_stream.current():
            self._stream.replay_by_caller(graph._handle(), times, graph._launch)

    def _loop(self, loop: Loop, times: int) -> None:
        if loop.graph._launch is None:
            self._stream.enqueue(lib.ms_enqueue_loop, loop.graph._handle(), times, *loop.native)
            loop.tell_requests(self._stream)
            return
        self._stream.replay(loop.graph._handle(), 0)  # checks the requests
        for _ in range(times):  # only torch can launch its graph, and only from Python
            self._stream.wait(None, math.inf, "enqueue_graph")
            if loop.is_flag_set():
                return
            self._replay(loop.graph, 1)

    def _launch(self, stream: UserStream, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        self._stream.enqueue(lib.ms_queue_check_room)  # a refused call must launch nothing
        if lib.ms_queue_has_failed(self._stream.handle):
            return
        try:
            with stream.current():
                fn(*args)
        finally:  # the arguments are held until this empty kernel, behind the launch, has run
            name = trace.name_of(fn) if self._stream.is_traced else ffi.NULL
            self._stream.enqueue(lib.ms_enqueue_kernel, ffi.NULL, ffi.NULL, name, ffi.NULL)

    def _hold(self, thing: object, enqueue: Callable[[], None]) -> None:
        if self._recording is None:
            self._holds_objects = True
            self._stream.hold(thing, enqueue)
        else:
            self._recording._parts.append(thing)
            enqueue()

    def _check_not_recording(self, call: str) -> None:
        refuse_in_kernel()
        self._stream.check_usable()
        if self._recording is not None:
            raise UsageError(f"{call} cannot be recorded in a graph")
