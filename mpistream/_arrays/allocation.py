"""Zeroed memory that peers and NICs write directly, on the host or on a GPU."""

import math
import sys
from typing import Any

import numpy as np

from mpistream._arrays import gpu
from mpistream._base.errors import UsageError
from mpistream._base.native import address_of, check, ffi, lib, result_of
from mpistream._runtime import lifetime


def shared_zeros(count: int) -> Any:
    if count > sys.maxsize:
        raise MemoryError(f"cannot get {count} bytes of shared memory")
    address = result_of("void**", lib.ms_memory_allocate, count)
    return ffi.buffer(ffi.gc(address, lib.ms_memory_free, count), count)


def plain_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        plain: np.dtype[Any] = np.dtype(dtype)
    except TypeError as cause:
        raise UsageError(f"dtype {dtype!r} is not a NumPy dtype") from cause
    if plain.hasobject:
        raise UsageError(f"dtype {plain} holds Python objects, which ranks cannot share")
    return plain


class GpuAllocation:
    """GPU memory that is zeroed in `stream`. Once dropped, it is freed when no queue is blocked."""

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
