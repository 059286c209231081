"""JAX, Arrow and TensorFlow, whose arrays must not be written, although DLPack may not say so."""

from typing import Any

from mpistream._arrays.library import Adapted, Library


class Immutable(Library):
    def owns(self, kind: type) -> bool:
        package = str(kind.__module__).partition(".")[0]  # a proxy class may have a property here
        return package in ("jax", "jaxlib", "pyarrow", "tensorflow")

    def adapt(self, array: Any, name: str, writable: bool) -> Adapted:
        # JAX's array interface does not keep the memory alive.
        return Adapted(array, is_immutable=True, prefers_dlpack=True)


LIBRARY = Immutable()
