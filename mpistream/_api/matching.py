"""Matching, which pairs each request with its partners on other ranks, once."""

import threading
import weakref
from collections.abc import Iterator, Sequence

from mpistream._api.request import Request, as_request
from mpistream._base.arguments import seconds
from mpistream._base.errors import Error, Timeout, UsageError
from mpistream._base.native import check, ffi, lib, result_of, text_of
from mpistream._runtime import settings
from mpistream._runtime.waiting import poll_until

# Some matches advance only while every rank polls them, as when MPI makes a communicator for
# algorithm="mpi". So each Matching polls all of those, and not only its own.
_polled: weakref.WeakKeyDictionary[Request, Iterator[None]] = weakref.WeakKeyDictionary()
_polled_lock = threading.Lock()
_USUAL_SECONDS = 0.0002  # The runtime waits this long itself, since it polls faster than Python.


def _poll_all() -> None:
    with _polled_lock:
        for request, rest in list(_polled.items()):
            try:
                if request._address and next(rest, True) is None:
                    continue
            except (Error, MemoryError) as error:
                request._refuse_match(error)
            except BaseException:  # Ctrl-C has ended the generator
                request._refuse_match(UsageError(f"{request._name}: its match was interrupted"))
                raise
            del _polled[request]


class Matching:
    """A match in progress, from `imatch`."""

    def __init__(self, requests: Sequence[Request], patience: float = 0.0) -> None:
        self._pending = {at: as_request(request, "match") for at, request in enumerate(requests)}
        if len(set(requests)) < len(requests):
            raise UsageError("match was given the same request twice")
        handles = [request._handle() for request in requests]
        self._error: Exception | None = None
        self._lock, self._taken = threading.Lock(), 0
        self._still_polled: list[int] = []  # the runtime has done its part for these
        self._settled, self._count = ffi.new("size_t**"), ffi.new("size_t*")
        self._native = ffi.gc(result_of("ms_match**", lib.ms_match_create), lib.ms_match_free)
        for request, handle in zip(requests, handles, strict=True):
            check(lib.ms_match_add(self._native, handle))
            try:
                request._check_memory()
            except UsageError as error:
                request._refuse_match(error)
            if request._needs_polling:
                # The proxy lets a request that the user drops be freed.
                rest = type(request)._rest_of_match(weakref.proxy(request))
                with _polled_lock:
                    request._needs_polling, _polled[request] = False, rest
        self._advance(patience)
        for request in self._pending.values():
            request._note_arrivals()

    def test(self) -> bool:
        """Whether every request is matched. Raises if one never will be."""
        is_settled = self._advance()
        if is_settled and self._error is not None:
            raise self._error
        return is_settled

    def wait(self, timeout: float | None = None) -> None:
        """Block until every request is matched, or raise Timeout. It may be called again."""
        limit = settings.timeout() if timeout is None else seconds("timeout", timeout)
        is_settled = poll_until(self._advance, limit)
        if self._error is not None:
            raise self._error
        if not is_settled:
            with self._lock:
                missing = text_of(lib.ms_match_describe(self._native))
            missing = missing or "some rank has not done its part in matching a schedule"
            raise Timeout(f"match timed out after {limit:g} s: {missing}")

    def _advance(self, patience: float = 0.0) -> bool:
        if _polled:
            _poll_all()
        with self._lock:
            is_over = check(lib.ms_match_test(self._native, patience, self._settled, self._count))
            # The runtime's list only grows, so Ctrl-C here loses no request.
            settled = (
                ffi.unpack(self._settled[0] + self._taken, self._count[0] - self._taken)
                if self._count[0]
                else []
            )
            self._still_polled = [
                one for one in self._still_polled + settled if not self._finish(one)
            ]
            self._taken = self._count[0]
        return is_over and (not self._still_polled or self._error is not None)

    def _finish(self, number: int) -> bool:
        """Returns False if the request has more to do."""
        try:
            if request := self._pending.get(number):
                if _polled and request in _polled:
                    return False
                request._finish_match()
        except (Error, MemoryError) as error:
            self._error = self._error or error
        self._pending.pop(number, None)
        return True


def imatch(*requests: Request) -> Matching:
    """Begin matching, and return a handle with `test()` and `wait()`."""
    return Matching(requests)


def match(*requests: Request, timeout: float | None = None) -> None:
    """Pair requests with their partners on other ranks, for as long as they live.

    Sends and receives pair by communicator, peer and tag, and equal ones in match order. After a
    Timeout the requests stay on offer: match them again, or free them.
    """
    if timeout is not None:
        seconds("timeout", timeout)
    matching = Matching(requests, _USUAL_SECONDS)
    if matching._pending or matching._error:
        matching.wait(timeout)
