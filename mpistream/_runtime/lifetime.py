"""Keeps alive what native code still uses."""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from mpistream._base.native import ffi, lib
from mpistream._runtime import mpi_start

T = TypeVar("T")


class OpenContext(Protocol):
    """The part of Context that closing and exiting use. Importing Context would start MPI."""

    handle: Any

    def live_requests(self) -> list[Any]: ...
    def free_requests(self) -> None: ...
    def check_neighbours(self) -> None: ...
    def leave(self, why: str) -> None: ...
    def fail(self, why: str) -> None: ...
    def try_close(self) -> bool: ...


_lease_numbers = itertools.count(1)
_leases: dict[int, object] = {}
_for_ever: list[object] = []

contexts: list[OpenContext] = []  # each stays until every rank has closed it
# The modules that keep other native objects add to these two when they are imported.
registries: list[Sized] = [contexts]  # collections of open objects
collectors: list[Callable[[], None]] = []  # each closes the objects that are unused

_closing: set[OpenContext] = set()
_closing_lock = threading.Lock()
_process = os.getpid()
_is_child_of_rank = False


def is_forked_child() -> bool:
    """A child has copies of our objects but not their threads, and must leave them alone."""
    return os.getpid() != _process


def is_child_of_rank() -> bool:
    """Whether this process was forked while MPI ran, so that MPI calls would act for its parent."""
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
    """Releases the objects that the core has finished with. This may call the GPU's driver."""
    if is_forked_child():
        return
    for collector in collectors:
        collector()
    lib.ms_gpu_run_deferred_frees()
    while lib.ms_has_leases():
        numbers = ffi.new("uint64_t[16]")
        for index in range(lib.ms_collect_leases(numbers, len(numbers))):
            del _leases[numbers[index]]


def collect_in_finalizer() -> None:
    """Collects only on the main thread. Another may be in a GPU callback, which bars GPU calls."""
    if threading.get_ident() == threading.main_thread().ident:
        collect()


def retire_context(context: OpenContext) -> None:
    _closing.add(context)


@contextmanager
def held_open(context: OpenContext) -> Iterator[Any]:
    """For a background thread. Yields the context's handle, or None if it has closed."""
    with _closing_lock:
        yield context.handle


def close_contexts() -> bool:
    """Advances the closing of retired contexts, and returns whether all have closed. Calls MPI."""
    with _closing_lock:
        _closing.difference_update([one for one in list(_closing) if one.try_close()])
        return not _closing


os.register_at_fork(after_in_child=_adopt_child)
