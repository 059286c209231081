"""The kernels of `bench partitioned`, which fill a buffer part by part."""

import ctypes
import time
from typing import Any

import numba

from mpistream.device import pready

_MONOTONIC = time.CLOCK_MONOTONIC
_clock_gettime = ctypes.CDLL(None).clock_gettime
_clock_gettime.argtypes, _clock_gettime.restype = (ctypes.c_int, ctypes.c_void_p), ctypes.c_int


@numba.njit
def _nanoseconds(room: Any) -> int:
    _clock_gettime(_MONOTONIC, room.ctypes.data)
    return room[0] * 10**9 + room[1]  # type: ignore[no-any-return]


@numba.njit
def fill_part(parts: Any, part: int, state: Any) -> None:
    """`state` is the step, the nanoseconds for a part, the step's beginning, and room for a time.

    The clock sets the pace. So, like a GPU, this loses nothing to a thread that shares its core.
    """
    if part == 0:
        state[0] += 1
        state[2] = _nanoseconds(state[3:]) if state[1] else 0
    stamp, words = state[0] + part, parts[part]
    for index in range(len(words)):
        words[index] = stamp
    while state[1] and _nanoseconds(state[3:]) < state[2] + (part + 1) * state[1]:
        pass


@numba.njit
def fill(parts: Any, state: Any) -> None:
    for part in range(len(parts)):
        fill_part(parts, part, state)


@numba.njit
def fill_and_mark(parts: Any, state: Any, handle: int) -> None:
    for part in range(len(parts)):
        fill_part(parts, part, state)
        pready(handle, part)
