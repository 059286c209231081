"""Describes a user's array, whichever library it comes from, as an address and strides."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpistream import _dlpack, _gpu
from mpistream._errors import UsageError

_LONGEST_ELEMENT_NAME = 200
_LEGACY_STREAM = 1


@dataclass(frozen=True)
class Buffer:
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    itemsize: int
    element: str  # the dtype's name; two ends must agree on it
    is_writable: bool
    owner: object  # keeps the memory alive
    place: _gpu.Place = _gpu.HOST
    producer: int | None = None  # a GPU stream that may still have work on it

    @property
    def length(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        packed = _dlpack.c_strides(self.shape, self.itemsize)
        axes = zip(self.shape, self.strides, packed, strict=True)
        return self.length == 0 or all(extent == 1 or a == b for extent, a, b in axes)

    def run(self, part: slice) -> "Buffer":
        """Of a contiguous one: these elements, counted in C index order."""
        whole = replace(self, shape=(self.length,), strides=(self.itemsize,))
        return whole.window((part,))

    def window(self, box: tuple[slice, ...]) -> "Buffer":
        """The part selected by slices of the leading axes, with explicit bounds and no steps."""
        offset = sum(part.start * stride for part, stride in zip(box, self.strides, strict=False))
        shape = tuple(part.stop - part.start for part in box) + self.shape[len(box) :]
        return replace(self, address=self.address + offset, shape=shape)


def _element_name(dtype: np.dtype[Any]) -> str:
    try:
        name = str(dtype.descr if dtype.names else dtype)  # the same, however it was declared
    except ValueError:  # fields that are out of order
        name = str(dtype)
    if len(name) <= _LONGEST_ELEMENT_NAME:
        return name
    return f"{name[:_LONGEST_ELEMENT_NAME]}... #{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _from_numpy(array: np.ndarray[Any, Any], name: str) -> Buffer:
    if array.dtype.hasobject:
        raise UsageError(
            f"{name} has dtype {array.dtype}, which holds Python objects; "
            "only plain data can be sent"
        )
    if array.itemsize == 0:
        raise UsageError(f"{name} has dtype {array.dtype}, whose elements have no size")
    return Buffer(
        address=array.ctypes.data,
        shape=array.shape,
        strides=array.strides,
        itemsize=array.itemsize,
        element=_element_name(array.dtype),
        is_writable=array.flags.writeable,
        owner=array,
    )


def _from_cuda_interface(array: Any, name: str) -> Buffer:
    interface = array.__cuda_array_interface__
    producer = interface.get("stream")
    if hasattr(array, "__cuda_ndarray__"):  # Numba gives None or 0 for the default stream
        producer = producer or _LEGACY_STREAM
    if interface.get("mask") is not None or producer == 0:
        raise UsageError(f"{name} has a mask, or the forbidden stream 0, in its array interface")
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and isinstance(getattr(array, "dtype", None), np.dtype):
        dtype = array.dtype  # the interface cannot spell bfloat16
    elif dtype.kind == "V" and "descr" in interface:
        dtype = np.dtype(interface["descr"])
    shape = tuple(interface["shape"])
    address, is_read_only = interface["data"]
    return Buffer(
        address=address or 0,
        shape=shape,
        strides=tuple(interface.get("strides") or _dlpack.c_strides(shape, dtype.itemsize)),
        itemsize=dtype.itemsize,
        element=_element_name(dtype),
        is_writable=not is_read_only,
        owner=array,
        place=_gpu.locate(address),
        producer=producer,
    )


def _describe(array: Any, name: str) -> Buffer:
    if isinstance(array, np.ndarray):
        return _from_numpy(array, name)
    # torch's interface knows neither its stream nor bfloat16; its DLPack knows both.
    if not hasattr(array, "is_cuda") and hasattr(array, "__cuda_array_interface__"):
        return _from_cuda_interface(array, name)
    if hasattr(array, "__dlpack__"):
        return Buffer(**_dlpack.describe(array, name))
    try:
        # A memoryview also stops its exporter from resizing.
        view = np.asarray(array if hasattr(array, "__array_interface__") else memoryview(array))
    except (TypeError, ValueError) as cause:
        raise UsageError(
            f"{name} must be an array (NumPy, the buffer protocol, DLPack or CUDA's interface), "
            f"not {type(array).__name__}"
        ) from cause
    return _from_numpy(view, name)


def _may_overlap(buffer: Buffer) -> bool:
    reach = buffer.itemsize
    for stride, extent in sorted(zip(map(abs, buffer.strides), buffer.shape, strict=True)):
        if extent > 1 and stride < reach:
            return buffer.length > 0
        reach += stride * (extent - 1)
    return False


def _hidden_fields(array: Any) -> list[str]:
    """A view of some fields of a struct still spans the others."""
    if not isinstance(array, np.ndarray) or not isinstance(array.base, np.ndarray):
        return []
    shown, whole = array.dtype.names or (), array.base.dtype.names or ()
    return [field for field in whole if field not in shown] if shown and {*shown} < {*whole} else []


def as_buffer(array: Any, name: str, *, writable: bool) -> Buffer:
    buffer = _describe(array, name)
    if not writable:
        return buffer
    if not buffer.is_writable or isinstance(array, np.generic):
        raise UsageError(f"{name} is read-only, but would be written")
    if hidden := _hidden_fields(array):
        raise UsageError(
            f"{name} would be written whole, with the fields that it leaves out: {hidden}"
        )
    if _may_overlap(buffer):
        raise UsageError(
            f"{name} would be written, but its elements overlap: "
            f"shape {buffer.shape}, strides {buffer.strides}"
        )
    return buffer
