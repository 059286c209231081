"""Reads and writes part of a user's array from the host, whichever library it belongs to."""

import sys
from typing import Any

import numpy as np

from mpistream._errors import UsageError
from mpistream.patterns.schedule import Box

Array = np.ndarray[Any, Any]


def _is_from(library: str, kind: str, array: Any) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(array, getattr(module, kind))


def _after_stream(array: Any, result: Any) -> Any:
    """Numba copies in an array's own stream, and does not wait for it."""
    if array.stream:
        array.stream.synchronize()
    return result


def read(array: Any, box: Box = ()) -> Array:
    """A NumPy view or copy. A GPU's array is read in its library's current stream."""
    try:
        if _is_from("cupy", "ndarray", array):
            return np.asarray(array[box].get())
        if _is_from("torch", "Tensor", array):
            return np.asarray(array[box].detach().cpu())
        if hasattr(array, "copy_to_host"):  # Numba's
            array = _after_stream(array, array.copy_to_host())
        elif hasattr(array, "__dlpack__") and not hasattr(array, "__array__"):
            array = np.from_dlpack(array)
        return np.asarray(array)[box]
    except (TypeError, ValueError, BufferError, RuntimeError) as cause:
        raise UsageError(f"NumPy cannot hold this {type(array).__name__}: {cause}") from cause


def write(array: Any, box: Box, values: Array) -> None:
    """Returns once the values are there."""
    if _is_from("cupy", "ndarray", array):
        cupy = sys.modules["cupy"]
        with array.device:
            array[box] = cupy.asarray(values)
            cupy.cuda.get_current_stream().synchronize()
    elif _is_from("torch", "Tensor", array):
        array[box] = sys.modules["torch"].tensor(values)
    elif hasattr(array, "copy_to_device"):
        whole = read(array)
        whole[box] = values
        _after_stream(array, array.copy_to_device(whole))
    else:
        read(array, box)[...] = values
