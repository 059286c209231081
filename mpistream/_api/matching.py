"""Matching, which pairs each request with its partners on other ranks, once."""

import threading
import weakref
from collections.abc import Sequence

from mpistream._api.request import Request, as_request
from mpistream._base.arguments import seconds
from mpistream._base.errors import Error, Timeout, UsageError
from mpistream._base.native import check, ffi, lib, result_of, text_of
from mpistream._runtime import settings
from mpistream._runtime.waiting import poll_until

# A request with algorithm="mpi" needs a communicator, which MPI makes only while every rank polls
# for it. So each Matching advances all such requests, and not only its own.
_needing_comms: weakref.WeakSet[Request] = weakref.WeakSet()
_needing_comms_lock = threading.Lock()


def _make_private_comms() -> None:
    with _needing_comms_lock:
        for request in list(_needing_comms):
            try:
                slot = request._comm_slot
                if slot is not None and not request._context.private_comms.grant(slot):
                    continue
            except Error as error:
                request._refuse_match(error)
            _needing_comms.discard(request)


class Matching:
    """A match in progress, from `imatch`."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._pending = dict(enumerate(as_request(request, "match") for request in requests))
        if len(set(requests)) < len(requests):
            raise UsageError("match was given the same request twice")
        handles = [request._handle() for request in requests]
        self._error: Exception | None = None
        self._lock, self._taken = threading.Lock(), 0
        self._settled, self._count = ffi.new("size_t**"), ffi.new("size_t*")
        self._native = ffi.gc(result_of("ms_match**", lib.ms_match_create), lib.ms_match_free)
        for request, handle in zip(requests, handles, strict=True):
            check(lib.ms_match_add(self._native, handle))
            try:
                request._check_memory()
            except UsageError as error:
                request._refuse_match(error)
        with _needing_comms_lock:
            _needing_comms.update(request for request in requests if request._comm_slot)
        self._advance()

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
            raise Timeout(f"match timed out after {limit:g} s: {missing}")

    def _advance(self) -> bool:
        if _needing_comms:
            _make_private_comms()
        with self._lock:
            is_over = check(lib.ms_match_test(self._native, self._settled, self._count))
            # The runtime's list only grows, so Ctrl-C in this loop loses no request.
            for position in range(self._taken, self._count[0]):
                self._finish(self._settled[0][position])
                self._taken = position + 1
        return is_over

    def _finish(self, number: int) -> None:
        try:
            if number in self._pending:
                self._pending[number]._finish_match()
        except (Error, MemoryError) as error:
            self._error = self._error or error
        self._pending.pop(number, None)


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
    Matching(requests).wait(timeout)
