"""Private buffers, beside a user's."""

import math
from dataclasses import replace

from mpistream._arrays import dlpack, gpu_memory
from mpistream._arrays.buffers import Buffer
from mpistream._arrays.memory import zeros
from mpistream._base.native import ffi, lib
from mpistream._runtime import gpu


def scratch_like(model: Buffer) -> Buffer:
    """Contiguous, in the model's place, and in memory that peers write and read directly."""
    shape, itemsize = model.shape, model.itemsize
    strides = dlpack.c_strides(shape, itemsize)
    model = replace(
        model,
        strides=strides,
        is_writable=True,
        producer=None,
        is_swapped=False,
        watch=None,
        is_private=True,
    )
    if math.prod(shape) == 0:
        return replace(model, address=0, owner=None)
    if model.place == gpu.HOST:
        memory = zeros(math.prod(shape) * itemsize, "uint8", None)
        lib.ms_memory_withhold_from_children(ffi.cast("void*", memory.ctypes.data))
        return replace(model, address=memory.ctypes.data, owner=memory)
    stream = gpu.intake_stream(model.place)
    on_gpu = gpu_memory.Allocation(model.place, shape, itemsize, stream)
    return replace(model, address=on_gpu.address, owner=on_gpu, producer=stream)
