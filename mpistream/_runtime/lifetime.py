"""Keeps alive what native code still uses."""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Sized
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from mpistream._base.native import ffi, lib
from mpistream._runtime import mpi_start

T = TypeVar("T")


class OpenRequest(Protocol):
    def free(self) -> None: ...


class OpenContext(Protocol):
    """What closing and exiting need of a Comm's context. Its own module would start MPI."""

    handle: Any
    requests: WeakSet[OpenRequest]

    def free_requests(self) -> None: ...
    def check_neighbours(self) -> None: ...
    def leave(self, why: str) -> None: ...
    def fail(self, why: str) -> None: ...
    def try_close(self) -> bool: ...


_lease_numbers = itertools.count(1)
_leases: dict[int, object] = {}
_for_ever: list[object] = []

contexts: list[OpenContext] = []  # until every rank has closed them
# The modules that keep other native objects add to these two when they are imported.
registries: list[Sized] = [contexts]  # of the objects that are open
collectors: list[Callable[[], None]] = []  # each closes those that nobody needs any more

_closing: set[OpenContext] = set()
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
    if not any(registries):
        _process = os.getpid()


def finalizer(method: Callable[[T], None]) -> Callable[[T], None]:
    """Makes a __del__ do nothing in a forked child, or once the modules are being torn down."""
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
    for collector in collectors:
        collector()
    lib.ms_gpu_run_deferred_frees()
    while lib.ms_has_leases():
        numbers = ffi.new("uint64_t[64]")
        for number in numbers[0 : lib.ms_collect_leases(numbers, len(numbers))]:
            del _leases[number]


def collect_in_finalizer() -> None:
    """Another thread may be the driver's own, in a host function that must not call it."""
    if threading.get_ident() == threading.main_thread().ident:
        collect()


def retire_context(context: OpenContext) -> None:
    _closing.add(context)


def close_contexts() -> bool:
    """Advances the closing of retired contexts, and returns whether all have closed. Calls MPI."""
    with _closing_lock:
        _closing.difference_update([one for one in list(_closing) if one.try_close()])
        return not _closing


os.register_at_fork(after_in_child=_adopt_child)
