"""The MPI communicators of `algorithm="mpi"` requests."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from mpistream._base.errors import PeerError, UsageError
from mpistream._requests.library import LibraryCall
from mpistream._runtime import duplicates, lifetime, mpi
from mpistream._runtime.agreement import Agreement
from mpistream._runtime.mpi import MPI

_TRIES = 2


@dataclass
class _Claim:
    agreement: Agreement
    call: "weakref.ref[LibraryCall]"
    number: int
    comm: MPI.Comm | None = None
    duplication: MPI.Request | None = None
    tries: int = 0
    refusal: str | None = None


class PrivateComms:
    """A communicator for each such request, since ranks may start them in different orders.

    They are duplicated in the order of the requests, each once the ranks have agreed on it.
    `check_peers` raises PeerError if some rank has left before the claim with that number.
    """

    def __init__(self, parent: MPI.Comm, check_peers: Callable[[int], None]) -> None:
        self._parent = parent
        self._check_peers = check_peers
        self._lock = threading.RLock()
        self._claims: weakref.WeakKeyDictionary[LibraryCall, _Claim] = weakref.WeakKeyDictionary()
        self._waiting: deque[_Claim] = deque()  # the first may be under way
        self._granted: list[_Claim] = []

    def __len__(self) -> int:
        return len(self._waiting) + len(self._granted)

    def check_room(self) -> None:
        """Call before the agreement, which tells the other ranks if this raises."""
        duplicates.check_room()

    def claim(self, agreement: Agreement, call: LibraryCall) -> None:
        with self._lock:
            self.free_unused()
            self._claims[call] = _Claim(agreement, weakref.ref(call), agreement.number)
            self._waiting.append(self._claims[call])

    def first_unbegun(self) -> int | None:
        with self._lock:
            return next((claim.number for claim in self._waiting if not claim.tries), None)

    def is_settled(self, call: LibraryCall) -> bool:
        """Whether the call has its communicator, or never will."""
        with self._lock:
            own = self._claims[call]
            # One at a time, as Open MPI hangs on several duplications at once.
            while self._waiting and self._waiting[0].number <= own.number:
                if not self._advance(self._waiting[0]):
                    return False
                self._waiting.popleft()
            return True

    def is_granted(self, call: LibraryCall) -> bool:
        """Raises if it never will be."""
        claim = self._claims[call]
        if not self.is_settled(call):
            try:
                self._check_peers(claim.number)
            except PeerError as error:
                raise PeerError(f'a request with algorithm="mpi": {error}') from None
            return False
        if claim.refusal is not None:
            raise UsageError(claim.refusal)
        assert claim.comm is not None
        call.comm[0] = mpi.word(claim.comm)
        return True

    def free_unused(self) -> None:
        if not self._lock.acquire(blocking=False):  # its holder may be waiting for the caller's
            return
        try:
            kept = []
            for claim in self._granted:
                if claim.call() is not None:
                    kept.append(claim)
                elif claim.comm is not None:
                    claim.comm.Free()
            self._granted = kept
        finally:
            self._lock.release()

    def free(self) -> None:
        is_busy = self._waiting and self._is_duplicating(self._waiting[0])
        for claim in self._granted:
            if claim.comm is not None:
                claim.comm.Free()
        self._granted.clear()
        if is_busy:
            lifetime.keep_for_ever(self)  # a collective cannot be cancelled
        else:
            self._parent.Free()

    def _advance(self, claim: _Claim) -> bool:
        """Returns whether it has settled."""
        if not claim.agreement.is_over():
            return False
        if claim.agreement.objection() is not None:
            return True
        while not self._is_duplicating(claim):
            if claim.comm is not None:
                return True
            if claim.tries == _TRIES:
                claim.refusal = str(duplicates.refusal())
                return True
            if claim.tries:
                duplicates.reclaim()
            claim.tries += 1
            with suppress(MPI.Exception):
                claim.comm, claim.duplication = self._parent.Idup()
        return False

    def _is_duplicating(self, claim: _Claim) -> bool:
        """Afterwards it has no `comm` if MPI had none left, which every rank then finds."""
        if claim.duplication is None:
            return False
        try:
            if not claim.duplication.Test():
                return True
            self._granted.append(claim)
        except MPI.Exception:
            claim.comm = None
        claim.duplication = None
        return False
