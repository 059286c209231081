"""A stand-in for the part of CuPy that the tests use, on the driver double."""

# ruff: noqa: F401, F811
import numpy as np
from numpy import (
    bool_,
    complex64,
    complex128,
    dtype,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)

from cupy import cuda
from cupy._array import copyto, elementwise, enqueue, ndarray
from cupy._kernel import RawKernel

__version__ = "14.0.0+double"

add, subtract, multiply = map(elementwise, (np.add, np.subtract, np.multiply))


def get_default_memory_pool():
    return cuda.memory.default_pool


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def full(shape, fill_value, dtype=None, order="C"):
    result = empty(shape, np.array(fill_value).dtype if dtype is None else dtype, order)
    result.fill(fill_value)
    return result


def zeros(shape, dtype=float, order="C"):
    return full(shape, 0, dtype, order)


def ones(shape, dtype=float, order="C"):
    return full(shape, 1, dtype, order)


def empty_like(a, dtype=None):
    return empty(a.shape, a.dtype if dtype is None else dtype)


def zeros_like(a, dtype=None):
    return zeros(a.shape, a.dtype if dtype is None else dtype)


def array(obj, dtype=None):
    if isinstance(obj, ndarray):
        return obj.astype(obj.dtype if dtype is None else dtype)
    staged = np.array(obj, dtype)  # CuPy stages through pinned memory, so it does not wait either.
    result = empty(staged.shape, staged.dtype, "F" if np.isfortran(staged) else "C")
    enqueue(lambda to: np.copyto(to, staged), result)
    return result


def asarray(a, dtype=None):
    if isinstance(a, ndarray) and (dtype is None or a.dtype == dtype):
        return a
    if (interface := getattr(a, "__cuda_array_interface__", None)) is None:
        return array(a, dtype)
    if interface.get("stream"):
        cuda.ExternalStream(interface["stream"]).synchronize()
    pointer = cuda.MemoryPointer(cuda.UnownedMemory(interface["data"][0], 0, a), 0)
    view = ndarray(interface["shape"], interface["typestr"], pointer, interface.get("strides"))
    return view if dtype is None or view.dtype == dtype else view.astype(dtype)


def arange(start, stop=None, step=1, dtype=None):
    return array(np.arange(start, stop, step, dtype=dtype))


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(stream, order, out, blocking) if isinstance(a, ndarray) else np.asarray(a)
