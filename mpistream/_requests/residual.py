"""The array in which error feedback keeps what a compressor has left out."""

from typing import Any

import numpy as np

from mpistream._arrays import adapters, gpu
from mpistream._arrays.buffers import Buffer
from mpistream._arrays.libraries.numpy import refuse_masked
from mpistream._arrays.scratch import scratch_like
from mpistream._base.errors import UsageError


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
    """Makes a residual in the library of `like` if possible, or else on the device of `model`."""
    if adapters.library_of(like).can_allocate:
        return adapters.zeros(length, np.float32, like)
    if model.place == gpu.HOST:
        return adapters.zeros(length, np.float32, None)
    return _DeviceArray(scratch_like(model._replace(shape=(length,), itemsize=4)))


def restore(residual: Any, values: Any) -> None:
    """`values` is an array of NumPy's, or of the residual's own library."""
    refuse_masked(values, "the new residual")
    shape, wanted = getattr(values, "shape", None), tuple(residual.shape)
    if shape is None or tuple(shape) != wanted:
        given = type(values).__name__ if shape is None else f"one of shape {tuple(shape)}"
        raise UsageError(f"the residual takes an array of shape {wanted}, not {given}")
    try:
        if isinstance(values, np.ndarray):
            values = values.astype(np.float32, casting="same_kind")
        elif hasattr(values, "detach"):  # a tensor, which may require grad
            values = values.detach()
        adapters.library_of(residual).assign(residual, values)
    except (TypeError, ValueError) as cause:
        raise UsageError(f"cannot copy that array into the residual: {cause}") from cause
