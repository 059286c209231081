import math
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from mpistream._arrays.allocation import plain_dtype, shared_zeros
from mpistream._arrays.libraries import torch
from mpistream._arrays.library import Adapted, Library
from mpistream._base.errors import UsageError


def refuse_masked(array: Any, name: str) -> None:
    if isinstance(array, np.ndarray) and hasattr(type(array), "mask"):
        raise UsageError(
            f"{name} is a masked array, and its mask would be lost; pass `.filled()`, or `.data` "
            "and the mask as two arrays"
        )


class NumPy(Library):
    name, module_name, kinds, can_allocate = "NumPy", "numpy", ("ndarray",), True

    def adapt(self, array: Any, name: str, writable: bool) -> Adapted:
        refuse_masked(array, name)
        root = array
        while isinstance(root.base, np.ndarray):
            root = root.base
        # A weak reference forbids even `resize(refcheck=False)`. A view keeps an mmap open.
        pins: list[object] = [weakref.ref(root)]
        if root.base is None:
            return Adapted(array, pins=pins)
        if torch.LIBRARY.owns(type(root.base)):
            return Adapted(array, has_moved=torch.watch(root.base))
        with suppress(TypeError, ValueError, BufferError):
            pins.append(memoryview(root.base))
        return Adapted(array, pins=pins)

    def zeros(self, shape: tuple[int, ...], dtype: Any, like: Any) -> Any:
        dtype = plain_dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        return np.ndarray(shape, dtype, shared_zeros(size)) if size else np.zeros(shape, dtype)


LIBRARY = NumPy()
