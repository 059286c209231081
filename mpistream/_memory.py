"""Arrays in memory that peers on the node write directly."""

import math
import sys
from typing import Any

import numpy as np

from mpistream._arguments import integers
from mpistream._core import check, ffi, lib
from mpistream._errors import UsageError


def _shared_bytes(count: int) -> Any:
    if count > sys.maxsize:
        raise MemoryError(f"cannot get {count} bytes of shared memory")
    address = ffi.new("void**")
    check(lib.ms_memory_allocate(count, address))
    return ffi.buffer(ffi.gc(address[0], lib.ms_memory_free, count), count)


def _numpy_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray[Any, Any]:
    try:
        dtype = np.dtype(dtype)
    except TypeError as cause:
        raise UsageError(f"dtype {dtype!r} is not a NumPy dtype") from cause
    if dtype.hasobject:
        raise UsageError(f"dtype {dtype} holds Python objects, which ranks cannot share")
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, _shared_bytes(size)) if size else np.zeros(shape, dtype)


def _torch_zeros(torch: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    if not isinstance(dtype, torch.dtype):
        return torch.from_numpy(_numpy_zeros(shape, dtype))
    if math.prod(shape) == 0:
        return torch.zeros(shape, dtype=dtype)
    memory = _numpy_zeros((math.prod(shape) * dtype.itemsize,), np.uint8)
    return torch.from_numpy(memory).view(dtype).reshape(shape)


def zeros(shape: Any, dtype: Any, like: Any) -> Any:
    shape = integers("shape", shape, 0)
    if like is None or isinstance(like, np.ndarray):
        return _numpy_zeros(shape, dtype)
    torch = sys.modules.get("torch")
    if torch and isinstance(like, torch.Tensor) and like.device.type == "cpu":
        return _torch_zeros(torch, shape, dtype)
    raise UsageError(f"like must be a NumPy array or a CPU torch tensor, not {type(like).__name__}")
