"""Device arrays in memory that peers and NICs write directly."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mpistream._base.errors import UsageError
from mpistream._base.native import address_of, check, ffi, lib
from mpistream._runtime import gpu, lifetime


class Allocation:
    """Zeroed in `stream`. Dropping it frees nothing until no queue is blocked."""

    def __init__(
        self, place: gpu.Place, shape: tuple[int, ...], itemsize: int, stream: int
    ) -> None:
        self.nbytes = math.prod(shape) * itemsize
        if self.nbytes > sys.maxsize:
            raise MemoryError(f"cannot get {self.nbytes} bytes on {place}")
        lifetime.collect()
        owner, address = ffi.new("ms_gpu_memory**"), ffi.new("void**")
        check(lib.ms_gpu_allocate(place, self.nbytes, ffi.cast("void*", stream), owner, address))
        self._owner = ffi.gc(owner[0], lib.ms_gpu_free)
        self.address = address_of(address[0])

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "shape": (self.nbytes,),
            "typestr": "|u1",
            "data": (self.address, False),
            "version": 3,
        }


def _cupy_zeros(cupy: Any, shape: tuple[int, ...], dtype: np.dtype[Any], like: Any) -> Any:
    with like.device:
        stream = cupy.cuda.get_current_stream().ptr
        memory = Allocation(gpu.Place(gpu.vendor(), like.device.id), shape, dtype.itemsize, stream)
        borrowed = cupy.cuda.UnownedMemory(memory.address, memory.nbytes, memory, like.device.id)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(borrowed, 0))


def torch_zeros(torch: Any, shape: tuple[int, ...], dtype: Any, like: Any) -> Any:
    stream = torch.cuda.current_stream(like.device).cuda_stream
    memory = Allocation(gpu.Place(gpu.vendor(), like.device.index), shape, dtype.itemsize, stream)
    return torch.as_tensor(memory, device=like.device).view(dtype).reshape(shape)


def _numba_zeros(cuda: Any, shape: tuple[int, ...], dtype: np.dtype[Any], like: Any) -> Any:
    if dtype.names:
        raise UsageError(f"an array like Numba's cannot have the structured dtype {dtype}")
    interface = like.__cuda_array_interface__
    stream = interface.get("stream")
    memory = Allocation(gpu.locate(interface["data"][0]), shape, dtype.itemsize, stream or 0)
    described = memory.__cuda_array_interface__ | {"shape": shape, "typestr": dtype.str}
    # Without a stream, the zeros are in the legacy default one, which the interface calls 1.
    return cuda.from_cuda_array_interface(described | {"stream": stream or 1}, memory, sync=False)


def maker_for(like: Any) -> Callable[..., Any] | None:
    cupy, cuda = sys.modules.get("cupy"), sys.modules.get("numba.cuda")
    if cupy and isinstance(like, cupy.ndarray):
        return partial(_cupy_zeros, cupy)
    if cuda and getattr(like, "__cuda_ndarray__", False):
        return partial(_numba_zeros, cuda)
    return None


def zeros(shape: tuple[int, ...], dtype: np.dtype[Any], like: Any) -> Any:
    if make := maker_for(like):
        return make(shape, dtype, like)
    raise UsageError(f"like must be a NumPy, CuPy, Numba or torch array, not {type(like).__name__}")
