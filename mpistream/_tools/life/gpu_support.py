"""What the tools need on a GPU: CuPy, and a way for plain MPI to reach its arrays."""

import ctypes
import os
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._base import extras

_EXTRA_FOR = {"cuda": "cuda13", "hip": "rocm"}


def open_gpu(device: str) -> None:
    """Collective. Gives this rank a GPU of that vendor. Call it before making the Comm."""
    extras.require(_EXTRA_FOR[device], f"--device {device}")
    try:
        import cupy
    except ImportError as error:
        raise ms.UsageError(f"CuPy is installed, but cannot be loaded: {error}") from None
    present = "hip" if cupy.cuda.runtime.is_hip else "cuda"
    if present != device:
        raise ms.UsageError(f"--device is {device}, but the installed CuPy is built for {present}")
    ms.select_gpu()


def mpi_knows_gpus() -> bool:
    import cupy

    from mpistream._runtime import mpi

    if os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1":  # Cray MPICH uses this variable.
        return True
    library = ctypes.CDLL(mpi.MPI.__file__)
    vendors = ("hip", "rocm") if cupy.cuda.runtime.is_hip else ("cuda",)
    queries = (getattr(library, f"MPIX_Query_{vendor}_support", None) for vendor in vendors)
    return any(query() == 1 for query in queries if query is not None)


class MpiBuffer:
    """Gives MPI a flat GPU array, or a pinned host copy of it if MPI is not GPU-aware."""

    def __init__(self, array: Any) -> None:
        import cupy

        self._array = array
        self.is_staged = not mpi_knows_gpus()
        self.for_mpi = array
        if self.is_staged:
            memory = cupy.cuda.alloc_pinned_memory(max(1, array.nbytes))
            self.for_mpi = np.frombuffer(memory, array.dtype, array.size)

    def before_send(self, stream: Any) -> None:
        """The host waits for the stream here, which is the cost that mpistream removes."""
        if self.is_staged:
            self._array.get(stream=stream, out=self.for_mpi, blocking=False)
        stream.synchronize()

    def after_receive(self, stream: Any) -> None:
        if self.is_staged:
            self._array.set(self.for_mpi, stream)
