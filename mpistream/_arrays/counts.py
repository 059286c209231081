"""Reads counts, in whatever form the user has them."""

from numbers import Real
from typing import Any

import numpy as np

from mpistream._arrays import adapters
from mpistream._arrays.libraries.numpy import refuse_masked
from mpistream._base.errors import UsageError
from mpistream.patterns.topology import Indices

_LIMIT = 1 << 63


def _fault(value: Any) -> str | None:
    if not isinstance(value, Real) or isinstance(value, bool):
        return "must be an integer"
    if value < 0:
        return "must not be negative"
    if value >= _LIMIT:  # type: ignore[operator]
        return "would overflow 64 bits"
    return None if value % 1 == 0 else "must be an integer"


def _is_sound(array: np.ndarray[Any, Any]) -> bool:
    if array.dtype.kind == "i":
        return bool(array.min(initial=0) >= 0)
    if array.dtype.kind in "uf":
        return bool(
            np.all((array >= 0) & (array < np.float64(_LIMIT)) & (array == np.floor(array)))
        )
    return False


def as_counts(values: Any, name: str) -> Indices:
    """Returns a C-contiguous int64 array. The values must be whole numbers from 0 to 2^63 - 1."""
    refuse_masked(values, name)
    try:
        is_plain = isinstance(values, np.ndarray | list | tuple)
        array = np.asarray(values) if is_plain else adapters.read(values)
    except (TypeError, ValueError) as cause:
        raise UsageError(f"{name} must be an array of integers: {cause}") from None
    if not _is_sound(array):
        for index, value in np.ndenumerate(array.astype(object)):
            if fault := _fault(value):
                raise UsageError(f"{name}{list(index) or ''} is {value!r}, but {fault}")
    return np.asarray(array, np.int64, order="C")
