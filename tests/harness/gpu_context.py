"""The `ctx` of a case on a GPU stream, real or not."""

import ctypes
import weakref

import cupy
import numpy as np
from cupy_backends.cuda.api.runtime import is_hip as is_rocm_build

import mpistream as ms
from harness import gpu_kernels
from harness.context import Context


def prepare():
    """Collective on the world."""
    ms.select_gpu()
    cupy.empty(1 << 20, np.uint8)  # The pool cuts it up, so most arrays lie at an offset.
    gpu_kernels.warm_up()


def malloc_async(size):
    """CuPy's allocator of that name, which its ROCm build lacks."""
    if not is_rocm_build:
        return cupy.cuda.malloc_async(size)
    hip, address = ctypes.CDLL("libamdhip64.so.7"), ctypes.c_void_p()
    stream = ctypes.c_void_p(cupy.cuda.get_current_stream().ptr)
    assert hip.hipMallocAsync(ctypes.byref(address), ctypes.c_size_t(size), stream) == 0
    weakref.finalize(owner := set(), hip.hipFreeAsync, address, stream)
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address.value, size, owner), 0)


class GpuContext(Context):
    cupy = cupy
    kernels = gpu_kernels
    malloc_async = staticmethod(malloc_async)
    malloc_managed = staticmethod(cupy.cuda.malloc_managed)
    backlog = 512
    can_skip_kernels = False

    @property
    def torch(self):
        import torch

        torch.cuda.init()
        return torch

    def new_stream(self):
        return cupy.cuda.Stream(non_blocking=True)

    def array(self, values, memory="ordinary"):
        values = np.array(values)
        if memory == "ordinary":
            array = cupy.empty(values.shape, values.dtype, "F" if np.isfortran(values) else "C")
        else:
            array = self.comm.zeros(values.shape, values.dtype, like=cupy.empty(1))
        if values.size:
            array.set(values)
        cupy.cuda.get_current_stream().synchronize()
        return array

    def read(self, array):
        return array.get()
