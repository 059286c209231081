"""Recorded work."""

from collections.abc import Callable
from typing import Any

from mpistream._api.request import Request
from mpistream._base.errors import UsageError
from mpistream._queues import kernels
from mpistream._runtime import lifetime


class Graph:
    """The enqueue calls made inside `with queue.record()`, for `Queue.enqueue_graph` to replay."""

    def __init__(self) -> None:
        self._native: Any = None
        self._parts: list[object] = []  # its requests, kernels and inner graphs
        self._movable: set[Request] = set()  # the requests whose arrays may be reallocated
        self._may_draw = False  # whether it may use Numba's random generators
        self._launch: Callable[[], None] | None = None  # replays it, if torch captured it
        self._replays = 0

    def _note_replay(self) -> None:
        """A graph that is enqueued again and again is probably being waited for each time."""
        self._replays += 1
        for part in self._parts if self._replays == 3 else ():
            if isinstance(part, kernels.Call):
                kernels.note_call(part, is_replayed=True)

    def _handle(self) -> Any:
        if self._native is None:
            raise UsageError("the graph is still being recorded, or its recording failed")
        return self._native

    @lifetime.finalizer
    def __del__(self) -> None:
        """Frees the graph at once, since NCCL's destructor waits for graphs that hold its calls."""
        vars(self).clear()
        lifetime.collect_in_finalizer()
