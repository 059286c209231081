"""Reads and writes part of a user's array from the host, whichever library it belongs to."""

import sys
from typing import Any

import numpy as np

from mpistream._arrays.adapters import is_from, refuse_masked, unwrapped
from mpistream._base.errors import UsageError
from mpistream.patterns.schedule import Box

Array = np.ndarray[Any, Any]


def _after_stream(array: Any, result: Any) -> Any:
    """Numba copies in an array's own stream, and does not wait for it."""
    if array.stream:
        array.stream.synchronize()
    return result


def read(array: Any, box: Box = (), name: str = "the array") -> Array:
    """A NumPy view or copy. A GPU's array is read in its library's current stream."""
    refuse_masked(array := unwrapped(array, name), name)
    try:
        if is_from("cupy", "ndarray", array):
            return np.asarray(array[box].get())
        if is_from("torch", "Tensor", array):
            return np.asarray(array[box].detach().cpu().resolve_conj().resolve_neg())
        if hasattr(array, "copy_to_host"):  # Numba's
            array = _after_stream(array, array.copy_to_host())
        elif hasattr(array, "__dlpack__") and not hasattr(array, "__array__"):
            array = np.from_dlpack(array)
        return np.asarray(array)[box]
    except (TypeError, ValueError, BufferError, RuntimeError) as cause:
        raise UsageError(f"NumPy cannot hold this {type(array).__name__}: {cause}") from cause


def write(array: Any, box: Box, values: Array) -> None:
    """Returns once the values are there."""
    array = unwrapped(array, "the array")
    if is_from("cupy", "ndarray", array):
        cupy = sys.modules["cupy"]
        with array.device:
            array[box] = cupy.asarray(values)
            cupy.cuda.get_current_stream().synchronize()
    elif is_from("torch", "Tensor", array):
        array[box] = sys.modules["torch"].tensor(values)
    elif hasattr(array, "copy_to_device"):
        whole = read(array)
        whole[box] = values
        _after_stream(array, array.copy_to_device(whole))
    else:
        read(array, box)[...] = values


def check_fits(values: Array, dtype: np.dtype[Any], name: str, target: str) -> None:
    """A cast may round, but not wrap or overflow."""
    if not np.can_cast(values.dtype, dtype, "same_kind"):
        raise UsageError(f"{name}'s {values.dtype} does not fit {target}'s {dtype}")
    if np.can_cast(values.dtype, dtype) or values.size == 0:
        return
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        is_lost = np.isinf(cast) > np.isinf(values) if dtype.kind in "fc" else cast != values
    if is_lost.any():
        value = values[np.unravel_index(is_lost.argmax(), values.shape)]
        raise UsageError(f"{name} holds {value}, which does not fit {target}'s {dtype}")
