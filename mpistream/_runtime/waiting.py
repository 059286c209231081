"""Waiting loops. The runtime keeps the time, but the loops are in Python so that Ctrl-C works."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from mpistream._base.errors import PeerError, Timeout
from mpistream._base.native import ffi, lib
from mpistream._runtime import settings

T = TypeVar("T")

_NATIVE_SLICE = 0.05  # well below the pause that counts as a suspension of the job


def poll_until(is_done: Callable[[], bool], timeout: float, yield_seconds: float = 0.005) -> bool:
    """Calls `is_done` until it is true, or `timeout` seconds have passed."""
    wait = ffi.new("ms_wait*", (timeout, yield_seconds))
    while not is_done():
        if not lib.ms_wait_pause(wait):
            return False
    return True


def block_until(call: Callable[[float], bool], timeout: float) -> bool:
    """Works like `poll_until`, but `call` blocks for up to the seconds that it is given."""
    lib.ms_wait_has_time(wait := ffi.new("ms_wait*", (timeout,)))  # starts the clock
    while not call(min(timeout - wait.waited, _NATIVE_SLICE)):
        if not lib.ms_wait_has_time(wait):
            return False
    return True


def wait_for_all(
    is_done: Callable[[], bool], check_peers: Callable[[], None], call: str, **pace: float
) -> None:
    """Waits in a call that every rank must make."""

    def is_over() -> bool:
        if is_done():
            return True
        try:
            check_peers()
        except PeerError as error:
            raise PeerError(f"{call} is collective, and {error}") from None
        return False

    timeout = settings.timeout_or_default()
    if not poll_until(is_over, timeout, **pace):
        raise Timeout(
            f"{call} is collective, and some rank has not done its part "
            f"within {timeout:g} s (MPISTREAM_TIMEOUT)"
        )


def in_background(call: Callable[[], T]) -> Future[T]:
    """Runs the call on a thread that, unlike an executor's, cannot hold up the process's exit."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="ms-blocking-call", daemon=True).start()
    except RuntimeError:  # no thread can be started, but the other ranks need this call
        run()
    return outcome
