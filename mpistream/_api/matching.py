"""Matching: the one moment at which requests meet their partners."""

import threading
import time
import weakref
from collections.abc import Iterable, Sequence

from mpistream._api.request import Request, as_request
from mpistream._base.arguments import seconds
from mpistream._base.errors import Error, Timeout, UsageError
from mpistream._base.native import check, lib, refuse_in_kernel
from mpistream._runtime import settings
from mpistream._runtime.waiting import Stopwatch, poll_until

# After one request has failed, the others get this long to match and stay usable.
_GRACE_SECONDS = 1.0
_MOST_NAMED = 4
# MPI moves a few offers at each poll, so a match of more than this polls more often than it tests.
_MANY = 256

# algorithm="mpi" matches only while every rank works on it, whichever handle each is waiting for.
_needing_comms: weakref.WeakSet[Request] = weakref.WeakSet()

_needing_comms_lock = threading.Lock()


def _make_private_comms(more: Iterable[Request]) -> None:
    with _needing_comms_lock:
        _needing_comms.update(request for request in more if request._library)
        for request in list(_needing_comms):
            call, context = request._library, request._comm._context
            if call is None or context is None or context.private_comms.is_settled(call):
                _needing_comms.discard(request)


class Matching:
    """A match in progress, from `imatch`."""

    def __init__(self, requests: Sequence[Request]) -> None:
        refuse_in_kernel()
        self._pending = [as_request(request, "match") for request in requests]
        if len(set(requests)) < len(requests):
            raise UsageError("match was given the same request twice")
        handles = [request._handle() for request in requests]
        self._error: Exception | None = None
        self._grace: Stopwatch | None = None  # from the error on
        self._comms = {request._comm for request in self._pending}
        self._next_test = 0.0
        for handle in handles:
            check(lib.ms_request_offer(handle))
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
            missing = [request._missing for request in self._pending[:_MOST_NAMED]]
            if len(self._pending) > _MOST_NAMED:
                missing.append(f"and {len(self._pending) - _MOST_NAMED} more requests")
            raise Timeout(f"match timed out after {limit:g} s: {'; '.join(missing)}")

    def _advance(self) -> bool:
        for comm in self._comms:
            check(lib.ms_comm_poll(comm._open_context().handle))
        if (began := time.monotonic()) < self._next_test:
            return False
        _make_private_comms(self._pending)
        self._pending = [request for request in self._pending if not self._settles(request)]
        self._comms = {request._comm for request in self._pending}
        if len(self._pending) > _MANY:
            self._next_test = (now := time.monotonic()) + min(4 * (now - began), 1.0)
        if self._grace is not None and self._grace.has_expired():
            return True
        return not self._pending

    def _settles(self, request: Request) -> bool:
        try:
            return request._test_match()
        except (Error, MemoryError) as error:
            if self._error is None:
                self._error, self._grace = error, Stopwatch(_GRACE_SECONDS)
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
    Matching(requests).wait(timeout)
