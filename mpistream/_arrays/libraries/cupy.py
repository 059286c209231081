import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from mpistream._arrays import gpu
from mpistream._arrays.allocation import GpuAllocation, plain_dtype
from mpistream._arrays.library import Array, Library
from mpistream.patterns.regions import Box


class _Router:
    """During a recording, sends other threads' allocations in that stream to the graph's pool."""

    _lock: ClassVar = threading.Lock()
    _pools: ClassVar[dict[int, Any]] = {}  # by capture id
    _usual: ClassVar[Any] = None

    @classmethod
    @contextmanager
    def routing(cls, cupy: Any, capture: int, pool: Any) -> Iterator[None]:
        with cls._lock:
            if not cls._pools:
                cls._usual = cls._exchange(cupy, cls._allocate)
            cls._pools[capture] = pool
        try:
            yield
        finally:
            with cls._lock:
                del cls._pools[capture]
                if not cls._pools:
                    cls._exchange(cupy, cls._usual)

    @classmethod
    def _allocate(cls, size: int) -> Any:
        cuda = sys.modules["cupy"].cuda
        place = gpu.Place(gpu.vendor(), cuda.Device().id)
        pool = cls._pools.get(gpu.capture_id(place, cuda.get_current_stream().ptr))
        return cls._usual(size) if pool is None else pool.malloc(size)

    @staticmethod
    def _exchange(cupy: Any, allocator: Any) -> Any:
        """Swaps the global allocator from a new thread, since a thread-local one would hide it."""

        def exchange() -> Any:
            before = cupy.cuda.get_allocator()
            cupy.cuda.set_allocator(allocator)
            return before

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(exchange).result()


class CuPy(Library):
    name, module_name, kinds, can_allocate = "CuPy", "cupy", ("ndarray",), True

    def zeros(self, shape: tuple[int, ...], dtype: Any, like: Any) -> Any:
        cuda, dtype = self.module.cuda, plain_dtype(dtype)
        place = gpu.Place(gpu.vendor(), like.device.id)
        with like.device:
            memory = GpuAllocation(place, shape, dtype.itemsize, cuda.get_current_stream().ptr)
            borrowed = cuda.UnownedMemory(memory.address, memory.nbytes, memory, place.device)
            return self.module.ndarray(shape, dtype, cuda.MemoryPointer(borrowed, 0))

    def read(self, array: Any, box: Box) -> Array:
        return np.asarray(array[box].get())

    def write(self, array: Any, box: Box, values: Array) -> None:
        with array.device:
            array[box] = self.module.asarray(values)
            self.module.cuda.get_current_stream().synchronize()

    def assign(self, array: Any, values: Any) -> None:
        if isinstance(values, np.ndarray):
            array.set(values)
        else:
            array[:] = values

    def uses_gpu(self) -> bool:
        return True

    def select_gpu(self, device: int) -> None:
        self.module.cuda.Device(device).use()

    def stream_scope(self, place: gpu.Place, handle: int, stream: Any) -> Callable[[], Any]:
        cuda = self.module.cuda
        with cuda.Device(place.device):
            own = stream if isinstance(stream, cuda.Stream) else self._stream(place, handle)

        @contextmanager
        def scope() -> Iterator[None]:
            with cuda.Device(place.device), own:
                yield

        return scope

    def _stream(self, place: gpu.Place, handle: int) -> Any:
        cuda = self.module.cuda
        if handle <= gpu.PER_THREAD_STREAM:
            return cuda.Stream.null if handle in gpu.LEGACY_STREAMS else cuda.Stream.ptds
        if hasattr(cuda.Stream, "from_external"):
            return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
        return cuda.ExternalStream(handle, place.device)

    def captured_stream(self, place: gpu.Place) -> int | None:
        handle: int = self.module.cuda.get_current_stream(place.device).ptr
        return handle if gpu.capture_id(place, handle) else None

    @contextmanager
    def capturing(
        self, place: gpu.Place, handle: int, graph: Any, kept: list[object]
    ) -> Iterator[None]:
        cupy = self.module
        kept.append(pool := cupy.cuda.MemoryPool())
        with (
            _Router.routing(cupy, gpu.capture_id(place, handle), pool),
            cupy.cuda.using_allocator(pool.malloc),
        ):
            yield


LIBRARY = CuPy()
