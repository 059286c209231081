"""The stream objects of GPU libraries."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from mpistream._base.errors import UsageError
from mpistream._base.native import check, ffi, lib
from mpistream._runtime import gpu

_LEGACY, _PER_THREAD = (0, 1), 2  # the handles of the default streams


def handle_of(stream: Any) -> int:
    """The driver's handle, from `__cuda_stream__`, or a CuPy, torch or Numba stream, or itself."""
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
    if type(stream) is int and (0 <= stream <= _PER_THREAD or 1 << 16 <= stream < 1 << 64):
        return stream
    raise UsageError(
        "stream must be a CuPy, torch or Numba stream, or have __cuda_stream__; "
        f"{stream!r} is none of those"
    )


def torch_on_gpu() -> Any:
    """The torch module, if it is using a GPU."""
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None


def capture_id(place: gpu.Place, handle: int) -> int:
    """Zero unless the stream is being captured."""
    if handle in _LEGACY:
        return 0
    number = ffi.new("uint64_t*")
    check(lib.ms_gpu_capture_id(place, ffi.cast("void*", handle), number))
    return int(number[0])


def current_capture(place: gpu.Place) -> int | None:
    """The handle of torch's or CuPy's current stream, if that is being captured."""
    if (torch := torch_on_gpu()) and torch.cuda.is_current_stream_capturing():
        stream = torch.cuda.current_stream()
        if stream.device.index == place.device:
            return int(stream.cuda_stream)
    if cupy := sys.modules.get("cupy"):
        handle: int = cupy.cuda.get_current_stream(place.device).ptr
        if capture_id(place, handle):
            return handle
    return None


class _Foreign:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


class UserStream:
    """A stream, as each library that has a current stream needs to see it."""

    def __init__(self, place: gpu.Place, handle: int, stream: Any = None) -> None:
        self.place, self.handle, self.stream = place, handle, stream
        self._for_cupy: Any = None
        self._for_torch: Any = None

    @contextmanager
    def current(self) -> Iterator[None]:
        with ExitStack() as stack:
            if cupy := sys.modules.get("cupy"):
                stack.enter_context(cupy.cuda.Device(self.place.device))
                self._for_cupy = self._for_cupy or self._as_cupy(cupy)
                stack.enter_context(self._for_cupy)
            if torch := torch_on_gpu():
                self._for_torch = self._for_torch or self._as_torch(torch)
                stack.enter_context(torch.cuda.stream(self._for_torch))
            yield

    def foreign_capture(self) -> "UserStream | None":
        """The stream, this or the current one, in which somebody else is capturing our work."""
        if capture_id(self.place, self.handle):
            return self
        # Inside another queue's record(), this one goes on running.
        handle = None if gpu.thread.captures else current_capture(self.place)
        return None if handle is None else UserStream(self.place, handle)

    def _as_cupy(self, cupy: Any) -> Any:
        if isinstance(self.stream, cupy.cuda.Stream):
            return self.stream
        if self.handle <= _PER_THREAD:
            return cupy.cuda.Stream.null if self.handle in _LEGACY else cupy.cuda.Stream.ptds
        if hasattr(cupy.cuda.Stream, "from_external"):
            return cupy.cuda.Stream.from_external(_Foreign(self.handle))
        return cupy.cuda.ExternalStream(self.handle, self.place.device)

    def _as_torch(self, torch: Any) -> Any:
        if self.handle in _LEGACY:
            return torch.cuda.default_stream(self.place.device)
        return torch.cuda.ExternalStream(self.handle, self.place.device)
