"""Arrays in memory that peers on the node write directly."""

import math
import sys
from typing import Any

import numpy as np

from mpistream._arrays import gpu_memory
from mpistream._arrays.adapters import unwrapped
from mpistream._base.arguments import integers
from mpistream._base.errors import UsageError
from mpistream._base.native import check, ffi, lib


def _shared_bytes(count: int) -> Any:
    if count > sys.maxsize:
        raise MemoryError(f"cannot get {count} bytes of shared memory")
    address = ffi.new("void**")
    check(lib.ms_memory_allocate(count, address))
    return ffi.buffer(ffi.gc(address[0], lib.ms_memory_free, count), count)


def _plain_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        plain: np.dtype[Any] = np.dtype(dtype)
    except TypeError as cause:
        raise UsageError(f"dtype {dtype!r} is not a NumPy dtype") from cause
    if plain.hasobject:
        raise UsageError(f"dtype {plain} holds Python objects, which ranks cannot share")
    return plain


def _numpy_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, _shared_bytes(size)) if size else np.zeros(shape, dtype)


def _torch_zeros(torch: Any, shape: tuple[int, ...], dtype: Any, like: Any) -> Any:
    if not isinstance(dtype, torch.dtype):
        dtype = torch.from_numpy(np.empty(0, _plain_dtype(dtype))).dtype
    if like.device.type not in ("cpu", "cuda"):
        raise UsageError(f"like is on {like.device}, which is neither the host nor a GPU")
    if math.prod(shape) == 0:
        return torch.zeros(shape, dtype=dtype, device=like.device)
    if like.is_cuda:
        return gpu_memory.torch_zeros(torch, shape, dtype, like)
    memory = _numpy_zeros((math.prod(shape) * dtype.itemsize,), np.dtype(np.uint8))
    return torch.from_numpy(memory).view(dtype).reshape(shape)


def zeros(shape: Any, dtype: Any, like: Any) -> Any:
    shape, like = integers("shape", shape, 0), unwrapped(like, "like")
    if like is None or isinstance(like, np.ndarray):
        return _numpy_zeros(shape, _plain_dtype(dtype))
    torch = sys.modules.get("torch")
    if torch and isinstance(like, torch.Tensor):
        return _torch_zeros(torch, shape, dtype, like)
    return gpu_memory.zeros(shape, _plain_dtype(dtype), like)


def can_imitate(like: Any) -> bool:
    """Whether `zeros` knows its library."""
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(like, torch.Tensor)
    return is_tensor or isinstance(like, np.ndarray) or gpu_memory.maker_for(like) is not None
