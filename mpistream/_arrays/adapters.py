"""Finds the adapter for an array's library, and makes, reads and writes arrays through it."""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from mpistream._arrays import libraries
from mpistream._arrays.libraries.numpy import LIBRARY as NUMPY
from mpistream._arrays.libraries.numpy import refuse_masked
from mpistream._arrays.library import Adapted, Array, Library
from mpistream._base.arguments import integers
from mpistream._base.errors import UsageError
from mpistream.patterns.regions import Box

LIBRARIES: list[Library] = [
    importlib.import_module(f"{libraries.__name__}.{module.name}").LIBRARY
    for module in pkgutil.iter_modules(libraries.__path__)
]
_ANY_OTHER = Library()
_SCALARS = np.generic, int, float, complex


@lru_cache(maxsize=1024)
def _library_of(kind: Any) -> Library:
    return next((library for library in LIBRARIES if library.owns(kind)), _ANY_OTHER)


def library_of(array: object) -> Library:
    kind: Any = type(array)
    return _library_of(kind)


def on_gpu() -> Iterator[Library]:
    """Yields the libraries that the program is using on a GPU."""
    return (library for library in LIBRARIES if library.module and library.uses_gpu())


def unwrapped(array: Any, name: str) -> Any:
    return library_of(array).unwrap(array, name)[0]


def is_array(thing: object) -> bool:
    """Whether it is an array that a kernel could write to."""
    return library_of(thing).can_allocate or hasattr(type(thing), "__cuda_array_interface__")


def adapt(array: Any, name: str, *, writable: bool) -> Adapted:
    if isinstance(array, _SCALARS):
        raise UsageError(
            f"{name} is a scalar, and no later start could see a new value in it; "
            "use an array of one element"
        )
    library = library_of(array)
    data, is_replaced = library.unwrap(array, name)
    if is_replaced is None:
        return library.adapt(array, name, writable)
    inner = adapt(data, name, writable=writable)
    return inner._replace(
        has_moved=lambda: is_replaced() or bool(inner.has_moved and inner.has_moved())
    )


def zeros(shape: Any, dtype: Any, like: Any) -> Any:
    shape, like = integers("shape", shape, 0), unwrapped(like, "like")
    return (NUMPY if like is None else library_of(like)).zeros(shape, dtype, like)


def read(array: Any, box: Box = (), name: str = "the array") -> Array:
    refuse_masked(array := unwrapped(array, name), name)
    try:
        return library_of(array).read(array, box)
    except (TypeError, ValueError, BufferError, RuntimeError) as cause:
        raise UsageError(f"NumPy cannot hold this {type(array).__name__}: {cause}") from cause


def write(array: Any, box: Box, values: Array) -> None:
    array = unwrapped(array, "the array")
    library_of(array).write(array, box, values)
