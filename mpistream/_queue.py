"""Queues."""

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from mpistream import _kernels, _lifetime
from mpistream._arguments import integer, seconds
from mpistream._core import address_of, check, ffi, lib, refuse_in_kernel
from mpistream._errors import UsageError
from mpistream._event import Event
from mpistream._fastpath import QueueBase
from mpistream._graph import Graph
from mpistream._request import Request, as_request
from mpistream._stream import Stream


class Queue(QueueBase):
    """A stream of starts, waits and kernels, which run in order while the caller goes on.

    Enqueueing blocks only when 65,536 operations are pending. Leaving a `with` block waits for
    the work, or aborts it after an exception.
    """

    # QueueBase has enqueue_start, enqueue_wait and synchronize. It passes what it cannot do at
    # once to the methods here that have the same names after an underscore.

    def __init__(self, stream: Any = None) -> None:
        if stream is not None:
            raise UsageError("this build has only the host stream; call Queue() with no argument")
        self._recording: Graph | None = None
        self._stream = Stream()
        self._address = address_of(self._stream.handle)
        queue = weakref.ref(self)
        self._stream.on_refusal = lambda: setattr(queue(), "_address", 0) if queue() else None

    def enqueue_kernel(self, fn: Callable[..., object], *args: Any) -> None:
        """Call `fn(*args)` in stream order. A Numba function runs without the GIL.

        Scalars are bound now: pass a changing value as a one-element array. An exception fails the
        queue, and `synchronize` raises it. `fn` may not call mpistream.
        """
        self._stream.check_usable()
        function, context, owner = _kernels.bind(fn, args)
        self._enqueue_holding(owner, lib.ms_enqueue_kernel, function, context)

    def enqueue_graph(self, graph: Graph, times: int = 1) -> None:
        """Replay a graph that this queue recorded, with no Python between its steps."""
        self._stream.check_usable()
        if not isinstance(graph, Graph):
            raise UsageError(f"enqueue_graph takes a graph, not {type(graph).__name__}")
        times = integer("times", times, 0, 2**63 - 1)
        self._enqueue_holding(graph, lib.ms_enqueue_graph, graph._handle(), times)

    def enqueue_event(self) -> Event:
        """An event that stands for the work enqueued so far."""
        self._check_not_recording("enqueue_event")
        return Event(self._stream)

    @contextmanager
    def record(self) -> Iterator[Graph]:
        """Collect the block's enqueue calls into a graph, and run none of them.

        The graph must wait for all that it starts.
        """
        self._stream.check_usable()
        check(lib.ms_queue_begin_graph(self._stream.handle))
        graph = self._recording = Graph()
        self._address = 0  # the graph must see each request, to keep it alive
        handle = ffi.new("ms_graph**")
        try:
            yield graph
        finally:
            self._recording = None
            if self._stream.refusal is None:
                self._address = address_of(self._stream.handle)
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
            _lifetime.collect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None:
            self.abort()
        self.free()

    @_lifetime.finalizer
    def __del__(self) -> None:
        stream = getattr(self, "_stream", None)
        if stream in _lifetime.streams:
            _lifetime.orphans.add(self._stream)
            _lifetime.collect()

    def _enqueue_start(self, *requests: Request) -> None:
        self._stream.check_usable()
        handles = [as_request(request, "enqueue_start")._handle() for request in requests]
        self._stream.enqueue(lib.ms_enqueue_start, handles, len(handles))
        if self._recording is not None:
            self._recording._held += requests

    def _enqueue_wait(self, *awaited: Request | Event) -> None:
        self._stream.check_usable()
        if not awaited:
            self._stream.enqueue(lib.ms_enqueue_wait_all)
            return
        events = [item for item in awaited if isinstance(item, Event)]
        requests = [item for item in awaited if not isinstance(item, Event)]
        handles = [as_request(request, "enqueue_wait")._handle() for request in requests]
        if events:
            self._check_not_recording("a wait for an event")
        if handles:
            self._stream.enqueue(lib.ms_enqueue_wait, handles, len(handles))
        for event in events:
            other = event._stream
            self._enqueue_holding(other, lib.ms_enqueue_wait_ticket, other.handle, event._ticket)

    def _synchronize(self, timeout: float | None = None) -> None:
        self._check_not_recording("synchronize")
        limit = math.inf if timeout is None else seconds("timeout", timeout)
        self._stream.wait(None, limit, "synchronize")
        self._holds_objects = self._stream.release()

    def _enqueue_holding(self, thing: object, function: Any, *args: Any) -> None:
        if self._recording is None:
            self._holds_objects = True
            self._stream.enqueue_holding(thing, function, *args)
        else:
            self._recording._held.append(thing)
            self._stream.enqueue(function, *args)

    def _check_not_recording(self, call: str) -> None:
        refuse_in_kernel()
        self._stream.check_usable()
        if self._recording is not None:
            raise UsageError(f"{call} cannot be recorded in a graph")
