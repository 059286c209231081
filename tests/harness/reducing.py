"""Runs one reduction of NumPy values, on any row."""

import ml_dtypes
import numpy as np

import mpistream as ms

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


class Bfloat16:
    """A uint16 array's memory, as a CuPy that is new enough to have the type would show it."""

    dtype = np.dtype(ml_dtypes.bfloat16)

    def __init__(self, bits):
        self.bits = bits
        self.__cuda_array_interface__ = {
            "shape": bits.shape,
            "typestr": "<V2",
            "data": (bits.data.ptr, False),
            "version": 3,
        }


def reduce(ctx, values, op, algorithm="auto", init="allreduce_init", length=None):
    is_lent = values.dtype == ml_dtypes.bfloat16 and ctx.queue.stream is not None
    stored = values.view(np.uint16) if is_lent else values
    source, result = ctx.array(stored), ctx.array(np.zeros_like(stored)[:length])
    buffers = map(Bfloat16, (source, result)) if is_lent else (source, result)
    with getattr(ctx.comm, init)(*buffers, op, algorithm) as request:
        ms.match(request)
        ctx.run(request)
    return ctx.read(result).view(values.dtype)
