"""The replays of `enqueue_graph(graph, times, until=flag)`."""

import re
from collections.abc import Iterator
from typing import Any

from mpistream._api.alltoallv_request import AlltoallvRequest
from mpistream._api.graph import Graph
from mpistream._arrays import adapters, gpu
from mpistream._arrays.buffers import as_buffer
from mpistream._base.errors import UsageError
from mpistream._base.native import ffi, lib
from mpistream._queues.kernels import Call
from mpistream._queues.stream import Stream

_WHOLE = re.compile(r"bool|u?int\d+|[<>][iu]\d")


def _with_counts(graph: Graph) -> Iterator[AlltoallvRequest]:
    for part in graph._parts:
        if isinstance(part, Graph):
            yield from _with_counts(part)
        elif isinstance(part, AlltoallvRequest):
            yield part


class Loop:
    """Keeps the graph and the flag alive while the stream may use them."""

    def __init__(self, graph: Graph, flag: Any, place: gpu.Place) -> None:
        self.graph, self._flag = graph, flag
        self._buffer = buffer = as_buffer(flag, "until", writable=False)
        if buffer.length != 1 or not _WHOLE.fullmatch(buffer.element):
            raise UsageError(
                f"until must be one integer or bool, not {buffer.length} x {buffer.element}"
            )
        if buffer.place != place:
            raise UsageError(f"until is on {buffer.place}, but the queue runs on {place}")
        self.native = ffi.cast("void*", buffer.address), buffer.itemsize
        self._parts = [graph, Call(bool, (flag,))]  # what `pending` looks at

    def is_flag_set(self) -> bool:
        return bool(adapters.read(self._flag).any())

    def tell_requests(self, stream: Stream) -> None:
        for request in _with_counts(self.graph):
            stream.enqueue(lib.ms_enqueue_event)
            request._loop = stream, stream.ticket()
