"""Describes a user's array, whichever library it comes from, as an address and strides."""

import math
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from mpistream._arrays import adapters, dlpack, gpu
from mpistream._arrays.library import Adapted, Watch
from mpistream._base.arguments import abridged
from mpistream._base.errors import UsageError
from mpistream._base.native import address_of, ffi

_LONGEST_ELEMENT_NAME = 200
_LEGACY_STREAM = 1


class Span(NamedTuple):
    """The addresses between which an array lies."""

    begin: int
    end: int

    def overlaps(self, other: "Span") -> bool:
        return max(self.begin, other.begin) < min(self.end, other.end)


class Buffer(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    itemsize: int
    element: str  # the dtype's name; two ends must agree on it
    is_writable: bool
    owner: object  # keeps the memory alive
    place: gpu.Place = gpu.HOST
    producer: int | None = None  # a GPU stream that may still have work on it
    is_swapped: bool = False  # it is used as numbers, and its byte order is not the machine's
    watch: Watch | None = None  # tells whether its array has left this memory
    is_private: bool = False  # mpistream allocated it, and not the user

    @classmethod
    def on_host(cls, array: Any) -> "Buffer | None":
        """Returns None for an array that is on a GPU, or that is not plain memory."""
        if hasattr(type(array), "__cuda_array_interface__") and getattr(array, "is_cuda", True):
            return None
        try:
            return as_buffer(
                np.asarray(array) if isinstance(array, np.ndarray) else array, "", writable=False
            )
        except UsageError:
            return None

    @property
    def span(self) -> Span:
        low, high = self.address, self.address + self.itemsize
        for extent, step in zip(self.shape, self.strides, strict=False):
            if extent == 0:
                return Span(0, 0)
            if step < 0:
                low += (extent - 1) * step
            else:
                high += (extent - 1) * step
        return Span(low, high)

    def has_moved(self) -> bool:
        return self.watch is not None and self.watch()

    def as_numpy(self) -> np.ndarray[Any, Any]:
        """Returns a view of host memory, whose elements are raw bytes."""
        layout = {"shape": self.shape, "strides": self.strides, "typestr": f"|V{self.itemsize}"}
        interface = layout | {"data": (self.address, True), "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    @property
    def length(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.length * self.itemsize

    @property
    def is_contiguous(self) -> bool:
        """Whether it is C-contiguous and needs no byte swap, so that no private copy is needed."""
        packed = dlpack.c_strides(self.shape, self.itemsize)
        is_packed = self.strides == packed or all(
            extent == 1 or a == b
            for extent, a, b in zip(self.shape, self.strides, packed, strict=True)
        )
        return (is_packed and not self.is_swapped) or self.length == 0

    def as_numbers(self) -> "Buffer":
        """Marks a foreign byte order, since a reduction needs the machine's own."""
        if not self.element.startswith(("<", ">")):
            return self
        return self._replace(element=np.dtype(self.element).name, is_swapped=True)

    def as_bytes(self, axis: int) -> "Buffer":
        """Views it as bytes in the machine's order, with new axes for complex parts and bytes."""
        parts = 2 if self.element.startswith("complex") else 1
        size, step = self.itemsize // parts, -1 if self.is_swapped else 1
        return self._replace(
            address=self.address + (size - 1) * self.is_swapped,
            shape=(*self.shape[:axis], parts, size, *self.shape[axis:]),
            strides=(*self.strides[:axis], size, step, *self.strides[axis:]),
            itemsize=1,
        )

    def run(self, part: slice) -> "Buffer":
        """Returns some elements of a contiguous buffer, counted in C index order."""
        whole = self._replace(shape=(self.length,), strides=(self.itemsize,))
        return whole.window((part,))

    def window(self, box: tuple[slice, ...]) -> "Buffer":
        """Selects by slices of the leading axes, which must have explicit bounds and no steps."""
        offset = sum(part.start * stride for part, stride in zip(box, self.strides, strict=False))
        shape = tuple(part.stop - part.start for part in box) + self.shape[len(box) :]
        return self._replace(address=self.address + offset, shape=shape)


_OWNER = Buffer._fields.index("owner")  # `_replace` would take several times as long


@cache
def _builtin_name(code: str) -> str:
    return np.dtype(code).name  # which NumPy works out in Python every time


def element_name(dtype: np.dtype[Any]) -> str:
    if dtype.isbuiltin == 1 and dtype.kind in "biufc":
        return _builtin_name(dtype.char)
    try:
        name = str(dtype.descr if dtype.names else dtype)  # equal layouts get equal names
    except ValueError:  # fields that are out of order
        name = str(dtype)
    return abridged(name, _LONGEST_ELEMENT_NAME)


def _from_numpy(array: np.ndarray[Any, Any], name: str) -> Buffer:
    if array.dtype.hasobject:
        raise UsageError(
            f"{name} has dtype {array.dtype}, which holds Python objects; "
            "only plain data can be sent"
        )
    if array.itemsize == 0:
        raise UsageError(f"{name} has dtype {array.dtype}, whose elements have no size")
    flags, element = array.flags, element_name(array.dtype)
    is_quick = flags.c_contiguous and array.dtype.kind in "iufc"
    address = address_of(ffi.from_buffer(array)) if is_quick else array.ctypes.data
    return Buffer(
        address, array.shape, array.strides, array.itemsize, element, flags.writeable, array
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
        strides=tuple(interface.get("strides") or dlpack.c_strides(shape, dtype.itemsize)),
        itemsize=dtype.itemsize,
        element=element_name(dtype),
        is_writable=not is_read_only,
        owner=array,
        place=gpu.locate(address),
        producer=producer,
    )


def _from_protocol(array: Any, name: str) -> Buffer:
    try:
        # A memoryview also stops its exporter from resizing.
        exporter = array if hasattr(array, "__array_interface__") else memoryview(array)
        view, again = np.asarray(exporter), np.asarray(exporter)
    except (TypeError, ValueError) as cause:
        raise UsageError(
            f"{name} must be an array (NumPy, the buffer protocol, DLPack or CUDA's interface), "
            f"not {type(array).__name__}; copy it into one"
        ) from cause
    if view.size and view.ctypes.data != again.ctypes.data:
        raise UsageError(f"{name} gives only copies of its values; make a NumPy array of it first")
    return _from_numpy(view, name)


def _describe(adapted: Adapted, name: str) -> Buffer:
    array = adapted.array
    if isinstance(array, np.ndarray):
        return _from_numpy(array, name)
    if not adapted.prefers_dlpack and hasattr(array, "__cuda_array_interface__"):
        return _from_cuda_interface(array, name)
    if hasattr(array, "__dlpack__"):
        return Buffer(**dlpack.describe(array, name))
    return _from_protocol(array, name)


def _may_overlap(buffer: Buffer) -> bool:
    reach = buffer.itemsize
    for stride, extent in sorted(zip(map(abs, buffer.strides), buffer.shape, strict=True)):
        if extent > 1 and stride < reach:
            return buffer.length > 0
        reach += stride * (extent - 1)
    return False


def _hidden_fields(array: Any) -> list[str]:
    """Returns the fields that a view of a structured array omits, but whose bytes it spans."""
    if not isinstance(array, np.ndarray) or not isinstance(array.base, np.ndarray):
        return []
    shown, whole = array.dtype.names or (), array.base.dtype.names or ()
    return [field for field in whole if field not in shown] if shown and {*shown} < {*whole} else []


def as_buffer(array: Any, name: str, *, writable: bool) -> Buffer:
    adapted = adapters.adapt(array, name, writable=writable)
    if writable and adapted.is_immutable:
        raise UsageError(
            f"{name} is immutable, but would be written; use a NumPy, CuPy or torch array, and "
            "convert the result"
        )
    buffer = _describe(adapted, name)
    if adapted.element or adapted.is_immutable or adapted.has_moved:
        buffer = buffer._replace(
            element=adapted.element or buffer.element,
            is_writable=buffer.is_writable and not adapted.is_immutable,
            watch=adapted.has_moved,
        )
    buffer = Buffer._make((*buffer[:_OWNER], (buffer.owner, adapted.pins), *buffer[_OWNER + 1 :]))
    if not writable:
        return buffer
    if not buffer.is_writable:
        raise UsageError(f"{name} is read-only, but would be written")
    if hidden := _hidden_fields(adapted.array):
        raise UsageError(
            f"{name} would be written whole, with the fields that it leaves out: {hidden}"
        )
    if not buffer.is_contiguous and _may_overlap(buffer):
        raise UsageError(
            f"{name} would be written, but its elements overlap: "
            f"shape {buffer.shape}, strides {buffer.strides}"
        )
    return buffer
