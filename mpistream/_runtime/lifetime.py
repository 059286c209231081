"""Keeps alive what native code still uses."""

import itertools
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from mpistream._base.native import ffi, lib
from mpistream._runtime import mpi_start

if TYPE_CHECKING:
    from mpistream._queues.stream import Stream
    from mpistream._runtime.context import Context

T = TypeVar("T")

_lease_numbers = itertools.count(1)
_leases: dict[int, object] = {}
_for_ever: list[object] = []

streams: set["Stream"] = set()  # until they are closed
orphans: set["Stream"] = set()  # those whose Queue has gone
contexts: list["Context"] = []  # until every rank has closed them
_closing: set["Context"] = set()
_closing_lock = threading.Lock()
_process = os.getpid()
_is_child_of_rank = False


def is_forked_child() -> bool:
    """A child has copies of our objects, but none of their threads and no right to their state."""
    return os.getpid() != _process


def is_child_of_rank() -> bool:
    """Whether it was forked while MPI ran. Any call of MPI would then act for its parent."""
    return _is_child_of_rank


def _adopt_child() -> None:
    global _process, _is_child_of_rank
    _is_child_of_rank = mpi_start.is_running()
    if not streams and not contexts:
        _process = os.getpid()
    for stream in streams:
        stream.disown()


def finalizer(method: Callable[[T], None]) -> Callable[[T], None]:
    """For __del__: does nothing in a forked child, or once the modules are being torn down."""
    is_finalizing = sys.is_finalizing

    def finalize(self: T) -> None:
        if not is_finalizing() and not is_forked_child():
            method(self)

    return finalize


def lease(owners: object) -> int:
    """Keeps `owners` alive until the core ends the lease with this number."""
    number = next(_lease_numbers)
    _leases[number] = owners
    return number


def keep_for_ever(thing: object) -> None:
    _for_ever.append(thing)


def collect() -> None:
    """Lets go of what the core has finished with. It may call the GPU's driver."""
    if is_forked_child():
        return
    for stream in list(orphans):
        if stream.is_idle():
            stream.close_unattended()
    lib.ms_gpu_run_deferred_frees()
    while lib.ms_has_leases():
        numbers = ffi.new("uint64_t[64]")
        for number in numbers[0 : lib.ms_collect_leases(numbers, len(numbers))]:
            del _leases[number]


def collect_in_finalizer() -> None:
    """Another thread may be the driver's own, in a host function that must not call it."""
    if threading.get_ident() == threading.main_thread().ident:
        collect()


def retire_context(context: "Context") -> None:
    if context.handle is not None:
        _closing.add(context)


def close_contexts() -> bool:
    """Advances the closing of retired contexts, and returns whether all have closed. Calls MPI."""
    with _closing_lock:
        for context in list(_closing):
            if context.try_close():
                _closing.discard(context)
                contexts.remove(context)
        return not _closing


os.register_at_fork(after_in_child=_adopt_child)
