"""Private buffers on the same device as a user's array."""

import numpy as np

from mpistream._arrays import dlpack, gpu
from mpistream._arrays.allocation import GpuAllocation, shared_zeros
from mpistream._arrays.buffers import Buffer
from mpistream._base.native import address_of, ffi, lib

_LARGEST_PRIVATE = 1024  # Sharing so few bytes saves less than it costs to set up.


def scratch_like(model: Buffer) -> Buffer:
    """Makes a contiguous buffer in the model's place, which peers write and read directly."""
    shape, itemsize = model.shape, model.itemsize
    strides = dlpack.c_strides(shape, itemsize)
    model = model._replace(
        strides=strides,
        is_writable=True,
        producer=None,
        is_swapped=False,
        watch=None,
        is_private=True,
    )
    if model.length == 0:
        return model._replace(address=0, owner=None)
    if model.place == gpu.HOST and model.nbytes <= _LARGEST_PRIVATE:
        private = np.zeros(model.nbytes, np.uint8)
        return model._replace(address=address_of(ffi.from_buffer(private)), owner=private)
    if model.place == gpu.HOST:
        memory = shared_zeros(model.nbytes)
        lib.ms_memory_withhold_from_children(start := ffi.from_buffer(memory))
        return model._replace(address=address_of(start), owner=memory)
    stream = gpu.intake_stream(model.place)
    on_gpu = GpuAllocation(model.place, shape, itemsize, stream)
    return model._replace(address=on_gpu.address, owner=on_gpu, producer=stream)
