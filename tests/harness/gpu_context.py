"""The `ctx` of a case on a GPU stream, real or not."""

import cupy
import numpy as np

import mpistream as ms
from harness import gpu_kernels
from harness.context import Context


def prepare():
    """Collective on the world."""
    ms.select_gpu()
    gpu_kernels.warm_up()


class GpuContext(Context):
    cupy = cupy
    kernels = gpu_kernels
    backlog = 512
    can_skip_kernels = False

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
