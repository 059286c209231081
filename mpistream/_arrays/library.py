"""What mpistream asks of an array library. The defaults suit one that has a standard protocol."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from mpistream._arrays.gpu import Place
from mpistream._base.errors import UsageError
from mpistream.patterns.regions import Box

Array = np.ndarray[Any, Any]
Watch = Callable[[], bool]  # tells whether an array has left the memory that it had


class Adapted(NamedTuple):
    array: Any  # has a standard protocol, and hides nothing beyond its bytes
    is_immutable: bool = False
    element: str | None = None  # the true dtype, if `array` has another of the same size
    has_moved: Watch | None = None
    pins: object = None  # objects that keep the memory from being moved or freed
    prefers_dlpack: bool = False  # use DLPack even if it has CUDA's array interface


class Library:
    """An adapter never imports its library: a program that has its arrays has done that."""

    name = ""
    module_name = ""
    kinds: tuple[str, ...] = ()  # the module's array classes
    can_allocate = False  # it has `zeros`, and its arrays are mutable

    @property
    def module(self) -> Any:
        return sys.modules.get(self.module_name)

    def owns(self, kind: type) -> bool:
        return any(issubclass(kind, getattr(self.module, name, ())) for name in self.kinds)

    def peek(self, array: Any) -> Any:
        """Returns the array that a wrapper holds, without loading or checking anything."""
        return array

    def unwrap(self, array: Any, name: str) -> tuple[Any, Watch | None]:
        """Returns the array that a wrapper holds, and a watch for its being replaced."""
        return array, None

    def adapt(self, array: Any, name: str, writable: bool) -> Adapted:
        """Raises UsageError, with the remedy, if the bytes are not all there is to the array."""
        return Adapted(array)

    def zeros(self, shape: tuple[int, ...], dtype: Any, like: Any) -> Any:
        """Makes an array in memory that peers write directly, on the device of `like`."""
        raise UsageError(
            f"like must be a NumPy, CuPy, Numba or torch array, not {type(like).__name__}"
        )

    def read(self, array: Any, box: Box) -> Array:
        """Returns a NumPy view or copy. A GPU's array is read in the library's current stream."""
        if hasattr(array, "__dlpack__") and not hasattr(array, "__array__"):
            array = np.from_dlpack(array)
        return np.asarray(array)[box]

    def write(self, array: Any, box: Box, values: Array) -> None:
        """Returns once the values are there."""
        self.read(array, box)[...] = values

    def assign(self, array: Any, values: Any) -> None:
        """Fills an array from one of NumPy's or of this library's, in the current stream."""
        array[:] = values

    # The rest is for a library that has a current GPU, a current stream or a memory pool.

    def uses_gpu(self) -> bool:
        return False

    def select_gpu(self, device: int) -> None:
        """Makes the GPU current. The library has been imported."""

    def stream_scope(
        self, place: Place, handle: int, stream: Any
    ) -> Callable[[], AbstractContextManager[Any]]:
        """Returns a factory of contexts that make the stream current. `stream` may be None."""
        return nullcontext

    def captured_stream(self, place: Place) -> int | None:
        """Returns the handle of the current stream, if that is being captured."""
        return None

    def new_graph(self) -> Any:
        """Returns a graph with a `replay` method, if the library must do the capturing itself."""
        return None

    def capturing(
        self, place: Place, handle: int, graph: Any, kept: list[object]
    ) -> AbstractContextManager[None]:
        """Returns a context in which the library's allocations last as long as `kept` does."""
        return nullcontext()
