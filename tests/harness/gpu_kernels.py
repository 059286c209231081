"""host_kernels.py for CuPy. They are raw, so that `warm_up` can load them all in advance."""

import cupy
import numpy as np

_SOURCE = """
typedef long long i64;
#define EACH(i, count) for (i64 i = threadIdx.x; i < count; i += blockDim.x)

extern "C" __global__ void fill(i64* array, i64 count, i64 value) {
  EACH(i, count) array[i] = value;
}
extern "C" __global__ void add(i64* array, i64 count, i64 value) {
  EACH(i, count) array[i] += value;
}
extern "C" __global__ void open_entry(i64* log, const i64* source) {
  log[0] += 1;
  log[log[0]] = source[0];
}
extern "C" __global__ void check_entry(i64* log, const i64* source, i64 count) {
  const i64 first = source[0];
  EACH(i, count) if (source[i] != first) log[log[0]] = -1;
}
extern "C" __global__ void spin(i64 ticks) {
  for (const i64 began = clock64(); clock64() - began < ticks;) {}
}
"""
_fill, _add, _open_entry, _check_entry, _spin = (
    cupy.RawKernel(_SOURCE, name) for name in ("fill", "add", "open_entry", "check_entry", "spin")
)
_ONE, _THREADS = (1,), (32,)
_TICKS_PER_SECOND = 2e9  # roughly, on GPUs and on the double alike


def _count(array):
    assert array.dtype == np.int64
    assert array.flags.c_contiguous
    return np.int64(array.size)


def fill(array, value):
    _fill(_ONE, _THREADS, (array, _count(array), np.int64(value)))


def copy(target, source):
    cupy.copyto(target, source)  # between contiguous arrays, this needs no kernel


def add(array, value):
    _add(_ONE, _THREADS, (array, _count(array), np.int64(value)))


def append(log, source):
    _open_entry(_ONE, _ONE, (log, source))
    _check_entry(_ONE, _THREADS, (log, source, _count(source)))


def sleep(seconds):
    _spin(_ONE, _ONE, (np.int64(seconds * _TICKS_PER_SECOND),))


def warm_up():
    """Loading a kernel waits for the GPU, so it must not happen behind a wait."""
    log, source = cupy.zeros(2, np.int64), cupy.zeros(2, np.int64)
    fill(source, 1)
    add(source, 1)
    append(log, source)
    copy(source, log)
    sleep(0)
    cupy.cuda.Device().synchronize()
