"""Blocking in Python, in steps short enough for Ctrl-C to get through."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from mpistream._base.native import lib

T = TypeVar("T")

_LONGEST_SLEEP = 0.002
_NATIVE_SLICE = 0.05  # well below the gap that is taken for a suspension


class Stopwatch:
    """Times a polling loop for its time-out, without the time for which the job was suspended."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._seconds, self._last = timeout, 0.0, time.monotonic()

    def read(self) -> float:
        """Call it at every poll."""
        before, self._last = self._last, time.monotonic()
        self._seconds += lib.ms_time_awake(self._last - before, self._timeout)
        return self._seconds

    def has_expired(self) -> bool:
        return self.read() >= self._timeout


def poll_until(is_done: Callable[[], bool], timeout: float, yield_seconds: float = 0.005) -> bool:
    """Calls `is_done` until it is true, or `timeout` seconds have passed."""
    watch = Stopwatch(timeout)
    while not is_done():
        waited = watch.read()
        if waited >= timeout:
            return False
        if waited < yield_seconds:
            os.sched_yield()
        else:
            time.sleep(min(waited / 32, _LONGEST_SLEEP))
    return True


def in_background(call: Callable[[], T]) -> Future[T]:
    """On a thread that, unlike an executor's, cannot hold up the process's exit."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="ms-blocking-call", daemon=True).start()
    except RuntimeError:  # no thread is to be had, and the other ranks are counting on the call
        run()
    return outcome


def block_until(wait: Callable[[float], bool], timeout: float) -> bool:
    """`poll_until` for a native call, which blocks for up to the seconds that it is given."""
    watch, left = Stopwatch(timeout), timeout
    while not wait(max(0.0, min(left, _NATIVE_SLICE))):
        if (left := timeout - watch.read()) <= 0:
            return False
    return True
