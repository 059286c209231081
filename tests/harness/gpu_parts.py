"""host_parts.py for CuPy, with a block for each part. Importing it loads the kernels."""

import cupy
import numpy as np

import mpistream as ms

SOURCE = """
#include <mpistream/device.h>
typedef long long i64;
#define EACH(i) for (i64 i = blockIdx.x * length + threadIdx.x; i < (blockIdx.x + 1) * length; \\
                     i += blockDim.x)
#define AT(i) array[(i) / columns * row_stride + (i) % columns * stride]

extern "C" __global__ void produce(mpistream_handle handle, i64* array, i64 columns,
                                   i64 row_stride, i64 stride, i64 length, const i64* stamp) {
  EACH(i) AT(i) = i + stamp[0];
  __syncthreads();
  if (threadIdx.x == 0) pready(handle, blockIdx.x);
}
extern "C" __global__ void consume(mpistream_handle handle, i64* array, i64 columns,
                                   i64 row_stride, i64 stride, i64 length, i64* copy) {
  if (!__syncthreads_or(threadIdx.x == 0 && pwait(handle, blockIdx.x))) return;
  EACH(i) copy[i] = AT(i);
}
extern "C" __global__ void call(i64 which, mpistream_handle handle, i64 part, i64* result) {
  if (which == 0) pready(handle, part);
  *result = which == 1 ? parrived(handle, part) : which == 2 && pwait(handle, part);
}
extern "C" __global__ void rally(mpistream_handle send, mpistream_handle receive, i64* outgoing,
                                 i64* incoming, i64 parts, i64 serves) {
  i64 last = 0;
  for (i64 part = 0; part < parts; ++part) {
    if (!serves && pwait(receive, part)) last = incoming[part];
    outgoing[part] = last + 1;
    pready(send, part);
    if (serves && pwait(receive, part)) last = incoming[part];
  }
}
"""
_module = cupy.RawModule(code=SOURCE, options=(f"-I{ms.get_include()}",))
_produce, _consume, _call, _rally = map(
    _module.get_function, ("produce", "consume", "call", "rally")
)
_ONE = (1,)


def _by_parts(kernel, handle, array, parts, other):
    row_stride, stride = (0, *array.strides)[-2:]
    layout = max(array.shape[-1], 1), row_stride // 8, stride // 8, array.size // parts
    kernel((parts,), (4,), (np.uint64(handle), array, *map(np.int64, layout), other))


def produce(handle, array, parts, stamp):
    _by_parts(_produce, handle, array, parts, stamp)


def consume(handle, array, parts, copy):
    _by_parts(_consume, handle, array, parts, copy)


def call(name, handle, part, result):
    which = ("pready", "parrived", "pwait").index(name)
    _call(_ONE, _ONE, (np.int64(which), np.uint64(handle), np.int64(part), result))


def rally(send, receive, outgoing, incoming, serves):
    handles, numbers = map(np.uint64, (send, receive)), map(np.int64, (outgoing.size, serves))
    _rally(_ONE, _ONE, (*handles, outgoing, incoming, *numbers))
