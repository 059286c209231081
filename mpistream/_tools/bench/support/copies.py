"""The kernels that rewrite a benchmark's input on every step, as a real program does."""

from typing import Any

import numba
from numba.core import cgutils, types
from numba.extending import intrinsic


@intrinsic
def _memcpy(_: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        to, origin = (builder.inttoptr(address, cgutils.voidptr_t) for address in values[:2])
        cgutils.raw_memcpy(builder, to, origin, values[2], 1)
        return context.get_dummy_value()

    return types.none(types.uintp, types.uintp, types.intp), generate


@numba.njit
def copy(target: Any, source: Any) -> None:
    """Calls memcpy, so that it costs the same as a compiled baseline's copy."""
    _memcpy(target.ctypes.data, source.ctypes.data, source.nbytes)


@numba.njit
def copy_in_a_loop(target: Any, source: Any) -> None:
    """Like a user's kernel, and unlike `copy`, it can be run by `synchronize` itself."""
    for index in range(len(source)):
        target[index] = source[index]


@numba.njit
def copy_box(target: Any, source: Any) -> None:
    """Copies a strided array with three axes."""
    has_rows = target.shape[2] > 1 and target.strides[2] == source.strides[2] == source.itemsize
    for i in range(target.shape[0]):
        if target.shape[2] == 1:
            for j in range(target.shape[1]):
                target[i, j, 0] = source[i, j, 0]
            continue
        for j in range(target.shape[1]):
            if has_rows:
                copy(target[i, j], source[i, j])
            else:
                for k in range(target.shape[2]):
                    target[i, j, k] = source[i, j, k]
