"""The MPI communicators of `algorithm="mpi"` requests."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from mpistream._base.errors import PeerError, UsageError
from mpistream._base.native import ffi
from mpistream._runtime import duplicates, lifetime, mpi
from mpistream._runtime.calls import Agreement
from mpistream._runtime.mpi import MPI

_TRIES = 2


class Slot:
    """Receives a request's communicator, which can be freed once the slot has been dropped."""

    def __init__(self) -> None:
        self.comm = ffi.new("ms_mpi_handle*")


@dataclass
class _Claim:
    agreement: Agreement
    slot: "weakref.ref[Slot]"
    comm: MPI.Comm | None = None
    duplication: MPI.Request | None = None
    tries: int = 0
    refusal: str | None = None


class PrivateComms:
    """Gives each request its own communicator, since ranks may start them in different orders.

    Communicators are made in the order of the requests, each once the ranks have agreed on it.
    `check_peers` raises PeerError if some rank has left before the claim with that number.
    """

    def __init__(self, parent: MPI.Comm, check_peers: Callable[[int], None]) -> None:
        self._parent = parent
        self._check_peers = check_peers
        self._lock = threading.RLock()
        self._claims: weakref.WeakKeyDictionary[Slot, _Claim] = weakref.WeakKeyDictionary()
        self._waiting: deque[_Claim] = deque()  # the first may be in mid-duplication
        self._granted: list[tuple[weakref.ref[Slot], MPI.Comm]] = []
        duplicates.holders.append(self)

    def __len__(self) -> int:
        return len(self._waiting) + len(self._granted)

    def claim(self, agreement: Agreement, slot: Slot) -> None:
        with self._lock:
            self.free_unused()
            self._claims[slot] = _Claim(agreement, weakref.ref(slot))
            self._waiting.append(self._claims[slot])

    def first_unbegun(self) -> int | None:
        with self._lock:
            return next(
                (claim.agreement.number for claim in self._waiting if not claim.tries), None
            )

    def grant(self, slot: Slot) -> bool:
        """Returns true once the slot is filled or the ranks disagree. Raises if neither can be."""
        with self._lock:
            own = self._claims[slot]
            # One at a time, as Open MPI hangs on several duplications at once.
            while self._waiting and self._waiting[0].agreement.number <= own.agreement.number:
                if not self._advance(self._waiting[0]):
                    try:
                        self._check_peers(own.agreement.number)
                    except PeerError as error:
                        raise PeerError(f'a request with algorithm="mpi": {error}') from None
                    return False
                self._waiting.popleft()
        if own.refusal is not None:
            raise UsageError(own.refusal)
        if own.comm is not None:
            slot.comm[0] = mpi.word(own.comm)
        return True

    def free_unused(self) -> None:
        if not self._lock.acquire(blocking=False):  # its holder may be waiting for our lock
            return
        try:
            kept = []
            for slot, comm in self._granted:
                if slot() is None:
                    comm.Free()
                else:
                    kept.append((slot, comm))
            self._granted = kept
        finally:
            self._lock.release()

    def free(self) -> None:
        duplicates.holders.remove(self)
        is_busy = self._waiting and self._is_duplicating(self._waiting[0])
        for _, comm in self._granted:
            comm.Free()
        self._granted.clear()
        if is_busy:
            lifetime.keep_for_ever(self)  # a collective cannot be cancelled
        else:
            self._parent.Free()

    def _advance(self, claim: _Claim) -> bool:
        """Returns whether the claim has been granted or refused."""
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
        """Sets `claim.comm` to None if MPI ran out of communicators, which all ranks then see."""
        if claim.duplication is None or claim.comm is None:
            return False
        try:
            if not claim.duplication.Test():
                return True
            self._granted.append((claim.slot, claim.comm))
        except MPI.Exception:
            claim.comm = None
        claim.duplication = None
        return False
