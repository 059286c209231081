"""Describes an array that has DLPack's protocol."""

import math
from functools import lru_cache
from typing import Any

from mpistream import _dlpack
from mpistream._arrays import gpu, gpu_streams
from mpistream._base.errors import UsageError
from mpistream._base.native import lib

_HOST_DEVICES = {1, 3, 11}  # the CPU, and memory pinned by CUDA or ROCm
_GPU_DEVICES = {2: lib.MS_CUDA, 13: lib.MS_CUDA, 10: lib.MS_HIP}  # 13 is managed memory
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_WHOLE_NAMES = {6: "bool"} | {7 + index: f"float8_{kind}" for index, kind in enumerate(_FLOAT8)}
_UNORDERED = -1  # asks for no ordering, which would pull our stream into a capture


@lru_cache(maxsize=256)
def c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _place(array: Any, name: str) -> gpu.Place:
    try:
        kind, device = array.__dlpack_device__()
    except (BufferError, RuntimeError, TypeError, ValueError) as cause:
        raise UsageError(f"{name} is not in one device's memory: {cause}") from cause
    if kind in _HOST_DEVICES:
        return gpu.HOST
    if kind not in _GPU_DEVICES:
        raise UsageError(f"{name} is on neither the host nor a GPU (DLPack device type {kind})")
    gpu.count(_GPU_DEVICES[kind])
    return gpu.Place(_GPU_DEVICES[kind], device)


def _export(array: Any, stream: int | None) -> Any:
    options = {} if stream is None else {"stream": stream}
    try:
        return array.__dlpack__(max_version=(1, 0), copy=False, **options)
    except TypeError:  # an exporter from before DLPack 1.0
        return array.__dlpack__(**options)


def describe(array: Any, name: str) -> dict[str, Any]:
    """Returns a Buffer's fields. The capsule stays unconsumed, so dropping it frees the tensor."""
    place = _place(array, name) if hasattr(array, "__dlpack_device__") else gpu.HOST
    # No queue is known yet, so the library orders its work before a stream that we then follow.
    stream = None if place == gpu.HOST else gpu.intake_stream(place)
    is_captured = stream is not None and gpu_streams.current_capture(place) is not None
    try:
        capsule = _export(array, _UNORDERED if is_captured else stream)
    except (BufferError, RuntimeError, TypeError) as cause:
        raise UsageError(f"{name} cannot be shared through DLPack: {cause}") from cause
    address, device, code, bits, lanes, extents, steps, is_writable = _dlpack.read(capsule)
    if place == gpu.HOST and device not in _HOST_DEVICES:
        raise UsageError(f"{name} is not in host memory, and has no __dlpack_device__")
    if bits % 8 or lanes != 1:
        raise UsageError(f"{name} has {lanes} x {bits}-bit elements; need whole bytes")

    itemsize, shape = bits // 8, tuple(memoryview(extents or b"").cast("q"))
    strides = memoryview(steps).cast("q") if steps else c_strides(shape, 1)
    family = _TYPE_NAMES.get(code, f"dlpack-type-{code}-")
    return {
        "address": address,
        "shape": shape,
        "strides": tuple(step * itemsize for step in strides),
        "itemsize": itemsize,
        "element": _WHOLE_NAMES.get(code, f"{family}{bits}"),
        "is_writable": bool(is_writable),
        "owner": (capsule, array),
        "place": place,
        "producer": stream,
    }
