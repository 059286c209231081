"""Signals from the kernel's timers, which need no thread and so can strike at any instruction."""

import ctypes
import time


def signal_self_at(number, moment, again_every=0.0):
    """`moment` is a time.monotonic()."""
    libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
    event = (ctypes.c_int * 16)(0, 0, number)  # a sigevent, with SIGEV_SIGNAL
    times = [part for each in (again_every, moment) for part in divmod(int(each * 1e9), 10**9)]
    is_absolute = 1
    assert libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
    assert libc.timer_settime(timer, is_absolute, (ctypes.c_long * 4)(*times), None) == 0
