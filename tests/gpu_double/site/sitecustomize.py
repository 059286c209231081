"""Fits CuPy and torch to the double, in any Python that has this folder on its path."""

import ctypes
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from types import ModuleType

_IS_NVIDIA = os.environ.get("LD_LIBRARY_PATH", "").partition(":")[0].endswith("/cuda")
_DLPACK_CUDA = 2


def _present_as_cuda_build(cupy):
    """Only the ROCm build can run on a double. These two are how others tell the builds apart."""
    runtime = ModuleType("cupy.cuda.runtime")  # a copy, as CuPy itself must know the truth
    vars(runtime).update(vars(cupy.cuda.runtime), is_hip=False)
    cupy.cuda.runtime = sys.modules["cupy.cuda.runtime"] = runtime
    cupy.ndarray.__dlpack_device__ = lambda array: (_DLPACK_CUDA, array.device.id)


def _load_before_torch():
    # CuPy's wrappers of HIP have CUDA's names, and torch loads CUDA's runtime for all to bind to.
    (backends,) = PathFinder.find_spec("cupy_backends").submodule_search_locations
    ctypes.CDLL(f"{backends}/cuda/api/runtime{EXTENSION_SUFFIXES[0]}")
    if _IS_NVIDIA:
        # Torch's RPATH outranks the library path, but not a loaded library of the same name.
        ctypes.CDLL("libcudart.so.13")
        ctypes.CDLL("libnvrtc.so.13")


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "torch":
            _load_before_torch()
        if name != "cupy" or not _IS_NVIDIA:
            return None
        spec = PathFinder.find_spec(name)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda cupy: (execute(cupy), _present_as_cuda_build(cupy))
        return spec


sys.meta_path.insert(0, _Finder)
