"""Numba's device arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mpistream._arrays import gpu
from mpistream._arrays.allocation import GpuAllocation, plain_dtype
from mpistream._arrays.libraries.numpy import LIBRARY as NUMPY
from mpistream._arrays.library import Array, Library
from mpistream._base.errors import UsageError
from mpistream.patterns.regions import Box


def _after_stream(array: Any, result: Any) -> Any:
    """Numba copies in an array's own stream, and does not wait for it."""
    if array.stream:
        array.stream.synchronize()
    return result


class Numba(Library):
    name, module_name, can_allocate = "Numba", "numba.cuda", True

    def owns(self, kind: type) -> bool:
        return hasattr(kind, "__cuda_ndarray__")

    def zeros(self, shape: tuple[int, ...], dtype: Any, like: Any) -> Any:
        if NUMPY.owns(type(like)):  # requests treat mapped and managed arrays as host memory
            return NUMPY.zeros(shape, dtype, like)
        if (dtype := plain_dtype(dtype)).names:
            raise UsageError(f"an array like Numba's cannot have the structured dtype {dtype}")
        interface = like.__cuda_array_interface__
        stream = interface.get("stream")
        memory = GpuAllocation(gpu.locate(interface["data"][0]), shape, dtype.itemsize, stream or 0)
        # Without a stream, the zeros are in the legacy default one, which the interface calls 1.
        layout = {"shape": shape, "typestr": dtype.str, "stream": stream or 1}
        described = memory.__cuda_array_interface__ | layout
        return self.module.from_cuda_array_interface(described, memory, sync=False)

    def read(self, array: Any, box: Box) -> Array:
        return super().read(_after_stream(array, array.copy_to_host()), box)

    def write(self, array: Any, box: Box, values: Array) -> None:
        whole = self.read(array, ())
        whole[box] = values
        _after_stream(array, array.copy_to_device(whole))

    def uses_gpu(self) -> bool:
        return True

    def select_gpu(self, device: int) -> None:
        self.module.select_device(device)

    @contextmanager
    def capturing(
        self, place: gpu.Place, handle: int, graph: Any, kept: list[object]
    ) -> Iterator[None]:
        """Numba has no pool, so the graph keeps each allocation."""
        if not self.module.is_available():
            yield
            return
        context = self.module.current_context()
        allocate = context.memalloc

        def allocate_and_keep(size: int) -> Any:
            kept.append(memory := allocate(size))
            return memory

        context.memalloc = allocate_and_keep
        try:
            yield
        finally:
            context.memalloc = allocate


LIBRARY = Numba()
