"""Fits CuPy to the NVIDIA machine, in any Python that has this folder on its path."""

import importlib.machinery
import sys
import types

_DLPACK_CUDA = 2


def _present_as_cuda_build(cupy):
    """Only the ROCm build can run on a double. These two are how others tell the builds apart."""
    runtime = types.ModuleType("cupy.cuda.runtime")  # a copy, as CuPy itself must know the truth
    vars(runtime).update(vars(cupy.cuda.runtime), is_hip=False)
    cupy.cuda.runtime = sys.modules["cupy.cuda.runtime"] = runtime
    cupy.ndarray.__dlpack_device__ = lambda array: (_DLPACK_CUDA, array.device.id)


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "cupy":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda cupy: (execute(cupy), _present_as_cuda_build(cupy))
        return spec


sys.meta_path.insert(0, _Finder)
