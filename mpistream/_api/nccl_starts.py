"""A GPU queue's launches of NCCL, which follow the core's own starts and waits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mpistream._api.nccl_request import Launcher, NcclRequest
from mpistream._api.request import Request
from mpistream._arrays.gpu_streams import UserStream


class _Fork(NamedTuple):
    """A call in its side stream. The request may be freed before the wait for all requests."""

    launcher: Launcher
    after: Request | None


class NcclStarts:
    """`queue` is passed to each method, as a cycle would keep the Queue from being collected."""

    def __init__(self) -> None:
        self._forks: dict[object, list[_Fork]] = {}  # A graph waits only for its own starts.

    def start(self, queue: Any, requests: Sequence[NcclRequest], is_awaited: bool) -> None:
        """A lone call with its wait runs in the queue's stream, and any other beside it."""
        is_forked = not is_awaited or len(requests) > 1
        stream, scope = _target(queue)
        for request in requests:
            launcher = request._ready_launcher()
            if request._before is not None:
                queue.enqueue(request._before)
            queue._enqueue_launcher(
                stream, launcher.launch, (queue._stream, stream.handle, is_forked)
            )
            if is_forked:
                self._forks.setdefault(scope, []).append(_Fork(launcher, request._after))
            elif request._after is not None:
                queue.enqueue(request._after)
        if is_forked and is_awaited:
            self.join(queue, requests)

    def join(self, queue: Any, requests: Sequence[object] | None) -> None:
        """Follows the wait for these requests, or for all."""
        if not self._forks:
            return
        stream, scope = _target(queue)
        awaited = [getattr(request, "_launcher", None) for request in requests or ()]
        for fork in self._forks.pop(scope, []):
            if requests is not None and fork.launcher not in awaited:
                self._forks.setdefault(scope, []).append(fork)
                continue
            queue._enqueue_launcher(stream, fork.launcher.join, (queue._stream, stream.handle))
            if fork.after is not None:
                queue.enqueue(fork.after)


def _target(queue: Any) -> tuple[UserStream, object]:
    """Returns the stream that the queue's work now goes into, and the graph that it is for."""
    if queue._recording is not None:
        return queue._captured_stream, queue._recording
    captured = queue._gpu_stream.foreign_capture()
    return captured or queue._gpu_stream, captured and "a capture of the user's"
