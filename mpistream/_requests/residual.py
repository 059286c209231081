"""The array in which error feedback keeps what a compressor has left out."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from mpistream._arrays import memory
from mpistream._arrays.adapters import refuse_masked
from mpistream._arrays.buffers import Buffer
from mpistream._arrays.scratch import scratch_like
from mpistream._base.errors import UsageError
from mpistream._runtime import gpu


class _DeviceArray:
    """Stands in for an array of a GPU library that we cannot allocate in."""

    def __init__(self, memory: Buffer) -> None:
        self._memory, self.shape = memory, memory.shape
        self.__cuda_array_interface__ = {
            "shape": memory.shape,
            "typestr": "<f4",
            "data": (memory.address, False),
            "stream": memory.producer,
            "version": 3,
        }

    def __setitem__(self, index: object, values: object) -> None:
        raise TypeError("wrap it in an array of your GPU library, and assign to that")


def zeros(length: int, like: Any, model: Buffer) -> Any:
    """In the library of `like` if possible, and otherwise in the place of `model`."""
    if memory.can_imitate(like):
        return memory.zeros(length, np.float32, like)
    if model.place == gpu.HOST:
        return memory.zeros(length, np.float32, None)
    return _DeviceArray(scratch_like(replace(model, shape=(length,), itemsize=4)))


def restore(residual: Any, values: Any) -> None:
    """`values` is an array of NumPy's, or of the residual's own library."""
    refuse_masked(values, "the new residual")
    shape, wanted = getattr(values, "shape", None), tuple(residual.shape)
    if shape is None or tuple(shape) != wanted:
        given = type(values).__name__ if shape is None else f"one of shape {tuple(shape)}"
        raise UsageError(f"the residual takes an array of shape {wanted}, not {given}")
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    try:
        if isinstance(values, np.ndarray):
            values = values.astype(np.float32, casting="same_kind")
            if torch and isinstance(residual, torch.Tensor):
                values = torch.from_numpy(values)
            elif cupy and isinstance(residual, cupy.ndarray):
                residual.set(values)
                return
        is_tensor = torch and isinstance(values, torch.Tensor)
        residual[:] = values.detach() if is_tensor else values
    except (TypeError, ValueError) as cause:
        raise UsageError(f"cannot copy that array into the residual: {cause}") from cause
