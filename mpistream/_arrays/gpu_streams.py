"""The stream objects of GPU libraries."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from mpistream._arrays import adapters, gpu
from mpistream._arrays.library import Library
from mpistream._base.errors import UsageError


def handle_of(stream: Any) -> int:
    """Returns the driver's handle for a stream object, or for a handle."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        version, handle = protocol() if callable(protocol) else protocol
        if version != 0:
            raise UsageError(f"version {version} of the __cuda_stream__ protocol is not supported")
        return int(handle)
    for name in ("ptr", "cuda_stream", "handle"):
        if hasattr(stream, name):
            handle = getattr(stream, name)
            return int(getattr(handle, "value", handle) or 0)
    if type(stream) is int and (
        0 <= stream <= gpu.PER_THREAD_STREAM or 1 << 16 <= stream < 1 << 64
    ):
        return stream
    raise UsageError(
        "stream must be a CuPy, torch or Numba stream, or have __cuda_stream__; "
        f"{stream!r} is none of those"
    )


def current_capture(place: gpu.Place) -> int | None:
    """Returns the handle of some library's current stream, if that is being captured."""
    handles = (library.captured_stream(place) for library in adapters.on_gpu())
    return next((handle for handle in handles if handle is not None), None)


class UserStream:
    """A GPU stream that can be made current in all array libraries at once."""

    def __init__(self, place: gpu.Place, handle: int, stream: Any = None) -> None:
        self.place, self.handle, self.stream = place, handle, stream
        self._scopes: dict[Library, Callable[[], Any]] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        with ExitStack() as stack:
            for library in adapters.on_gpu():
                if library not in self._scopes:
                    self._scopes[library] = library.stream_scope(
                        self.place, self.handle, self.stream
                    )
                stack.enter_context(self._scopes[library]())
            yield

    def foreign_capture(self) -> "UserStream | None":
        """Returns this stream or the current one, if the user or a library is capturing it."""
        if gpu.capture_id(self.place, self.handle):
            return self
        # Another queue's record() does not capture this queue's work.
        handle = None if gpu.thread.captures else current_capture(self.place)
        return None if handle is None else UserStream(self.place, handle)
