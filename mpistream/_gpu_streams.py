"""The stream objects of GPU libraries."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from mpistream import _gpu, _lifetime
from mpistream._core import lib
from mpistream._errors import Error, UsageError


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
    if type(stream) is int and (0 <= stream <= 2 or 1 << 16 <= stream < 1 << 64):
        return stream
    raise UsageError(
        "stream must be a CuPy, torch or Numba stream, or have __cuda_stream__; "
        f"{stream!r} is none of those"
    )


def is_about_capture(error: Exception) -> bool:
    """Whether a library is refusing a call because its stream is being captured."""
    return not isinstance(error, Error) and "captur" in str(error).lower()


class _Foreign:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


class _Pools:
    """Dropping a pool frees its memory, which must wait until no queue can be blocked."""

    def __init__(self) -> None:
        self.all: list[Any] = []

    @_lifetime.finalizer
    def __del__(self) -> None:
        lib.ms_gpu_end_lease_when_quiet(_lifetime.lease(self.all))


class UserStream:
    """A queue's stream, as each library that has a current stream needs to see it."""

    def __init__(self, stream: Any, handle: int, device: int) -> None:
        self.stream, self._handle, self._device = stream, handle, device
        self._for_cupy: Any = None
        self._for_torch: Any = None

    @contextmanager
    def current(self) -> Iterator[None]:
        with ExitStack() as stack:
            if cupy := sys.modules.get("cupy"):
                stack.enter_context(cupy.cuda.Device(self._device))
                self._for_cupy = self._for_cupy or self._as_cupy(cupy)
                stack.enter_context(self._for_cupy)
            if torch := _torch_on_gpu():
                self._for_torch = self._for_torch or torch.cuda.ExternalStream(
                    self._handle, self._device
                )
                stack.enter_context(torch.cuda.stream(self._for_torch))
            yield

    @contextmanager
    def capturing(self, held: list[object]) -> Iterator[None]:
        """Temporaries get pools of their own, as every replay will write their memory again."""
        held.append(pools := _Pools())
        with self.current(), ExitStack() as stack:
            if cupy := sys.modules.get("cupy"):
                pools.all.append(pool := cupy.cuda.MemoryPool())
                stack.enter_context(cupy.cuda.using_allocator(pool.malloc))
            if (torch := _torch_on_gpu()) and hasattr(torch.cuda, "use_mem_pool"):
                pools.all.append(pool := torch.cuda.MemPool())
                stack.enter_context(torch.cuda.use_mem_pool(pool))
            _gpu.thread.captures += 1
            try:
                yield
            finally:
                _gpu.thread.captures -= 1

    def _as_cupy(self, cupy: Any) -> Any:
        if isinstance(self.stream, cupy.cuda.Stream):
            return self.stream
        if hasattr(cupy.cuda.Stream, "from_external"):
            return cupy.cuda.Stream.from_external(_Foreign(self._handle))
        return cupy.cuda.ExternalStream(self._handle, self._device)


def _torch_on_gpu() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None
