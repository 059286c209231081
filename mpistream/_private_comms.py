"""The MPI communicators of `algorithm="mpi"` requests."""

import threading
import weakref
from collections import deque
from dataclasses import dataclass, field

from mpistream import _lifetime, _mpi
from mpistream._agreement import Agreement
from mpistream._library import LibraryCall
from mpistream._mpi import MPI


@dataclass
class _Claim:
    agreement: Agreement
    call: "weakref.ref[LibraryCall]"
    comm: MPI.Comm = field(default_factory=MPI.Comm)
    duplication: MPI.Request | None = None

    def is_ready(self) -> bool:
        return not self.duplication or self.duplication.Test()


class PrivateComms:
    """A communicator for each such request, since ranks may start them in different orders.

    They are duplicated in the order of the requests, each once the ranks have agreed on it.
    """

    def __init__(self, parent: MPI.Comm) -> None:
        self._parent = parent.Dup()
        self._lock = threading.Lock()
        self._waiting: deque[_Claim] = deque()
        self._granted: list[_Claim] = []

    def claim(self, agreement: Agreement, call: LibraryCall) -> None:
        with self._lock:
            self._free_unused()
            self._waiting.append(_Claim(agreement, weakref.ref(call)))

    def is_granted(self, call: LibraryCall) -> bool:
        with self._lock:
            # One at a time, as Open MPI hangs on several duplications at once.
            while not self._granted or self._granted[-1].is_ready():
                if not any(claim.call() is call for claim in self._waiting):
                    break
                if not self._waiting[0].agreement.has_arrived():
                    return False
                claim = self._waiting.popleft()
                if claim.agreement.objection() is None:
                    claim.comm, claim.duplication = self._parent.Idup()
                    self._granted.append(claim)
            ours = [claim for claim in self._granted if claim.call() is call]
            if not ours or ours[0].duplication:
                return False
            call.comm[0] = _mpi.word(ours[0].comm)
            return True

    def free(self) -> None:
        self._free_unused(is_closing=True)
        if self._granted:
            _lifetime.keep_for_ever(self)  # a collective cannot be cancelled
        else:
            self._parent.Free()

    def _free_unused(self, *, is_closing: bool = False) -> None:
        for claim in self._granted:
            is_unused = is_closing or claim.call() is None
            if is_unused and claim.is_ready():
                claim.comm.Free()
        self._granted = [claim for claim in self._granted if claim.comm or claim.duplication]
