"""Runs a Python function as a kernel on the GPU double."""

import atexit
import ctypes
import gc
import itertools
import threading
import time
import traceback

import cupy
import numpy as np

from harness import gpu_double

_LAUNCH_FAILED = 719


class _CollectorPause:
    """No real kernel runs finalizers, which may call the driver."""

    def __init__(self):
        self._lock, self._kernels, self._was_on = threading.Lock(), 0, False

    def begin(self):
        self._lock.acquire()  # `with` would allocate, and so could start a collection
        if not self._kernels:
            self._was_on = gc.isenabled()
            gc.disable()
        self._kernels += 1
        self._lock.release()

    def end(self):
        self._lock.acquire()
        self._kernels -= 1
        if not self._kernels and self._was_on:
            gc.enable()
        self._lock.release()


_once, _replayed, _numbers, _pause = {}, {}, itertools.count(), _CollectorPause()


@ctypes.CFUNCTYPE(None, ctypes.c_size_t)
def _run(number):
    _pause.begin()
    try:
        (_once.get(number) or _replayed[number])()
    except Exception:
        traceback.print_exc()
        gpu_double.inject_error(_LAUNCH_FAILED)
    _once.pop(number, None)
    _pause.end()


def _bytes_of(array):
    assert array.flags.c_contiguous
    return np.frombuffer((ctypes.c_char * array.nbytes).from_address(array.data.ptr), np.uint8)


def launch(function, *arrays):
    """In CuPy's current stream. It is given each array's bytes, and does not keep them alive."""
    stream, number = cupy.cuda.get_current_stream(), next(_numbers)
    views = list(map(_bytes_of, arrays))
    (_replayed if stream.is_capturing() else _once)[number] = lambda: function(*views)
    arguments = ctypes.c_void_p(stream.ptr), _run, ctypes.c_size_t(number)
    if status := gpu_double.library().gpu_double_launch_function(*arguments):
        raise cupy.cuda.runtime.CUDARuntimeError(status)


@atexit.register
def _let_functions_finish():
    deadline = time.monotonic() + 1  # They cannot run once the interpreter has gone.
    while _once and time.monotonic() < deadline:
        time.sleep(0.005)
