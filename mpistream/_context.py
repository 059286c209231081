"""What a Comm owns underneath: private MPI communicators and the core's matcher.

It outlives its Comm, because closing takes every rank whereas `Comm.free` is local.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mpistream import _lifetime, _mpi, _settings
from mpistream._agreement import Agreement
from mpistream._core import check, ffi, lib
from mpistream._errors import Timeout, TransportError
from mpistream._mpi import MPI
from mpistream._nodes import find_shm_peers
from mpistream._version import __version__
from mpistream._waiting import poll_until

if TYPE_CHECKING:
    from mpistream._request import Request


def _wait_for_all(is_done: Callable[[], bool], call: str) -> None:
    timeout = _settings.timeout_or_default()
    if not poll_until(is_done, timeout):
        raise Timeout(
            f"{call} is collective, and some rank has not called it "
            f"within {timeout:g} s (MPISTREAM_TIMEOUT)"
        )


class Context:
    def __init__(self, user_comm: MPI.Intracomm, transport: object, ranks_per_node: object) -> None:
        # One communicator for Python's collectives and one for the core, whose closing barrier
        # must not meet an all-reduce that only some ranks have begun.
        self.mpi, duplication = user_comm.Idup()
        _wait_for_all(duplication.Test, "Comm()")
        self.mpi.Set_errhandler(MPI.ERRORS_RETURN)
        self.requests: weakref.WeakSet[Request] = weakref.WeakSet()
        self.collectives = 0
        self.handle: Any = None
        self._core_comm: MPI.Comm | None = None
        self._agreements: list[Agreement] = []
        try:
            self._set_up(transport, ranks_per_node)
        except Exception:
            if self.handle is None:
                self._free_communicators()
            raise
        finally:
            if self.handle is not None:
                _lifetime.add_context(self)

    def _set_up(self, transport: object, ranks_per_node: object) -> None:
        with self.agreeing("Comm()") as state:
            _settings.timeout()
            self.transport = _settings.transport(transport)
            self.ranks_per_node = _settings.ranks_per_node(ranks_per_node)
            state(
                f"mpistream {__version__} with transport={self.transport!r}, "
                f"ranks_per_node={self.ranks_per_node}"
            )
        self._core_comm = self.mpi.Dup()
        shm_peers, obstacle = find_shm_peers(self.mpi, self.ranks_per_node)
        with self.agreeing("Comm()"):
            if len(shm_peers) < self.mpi.size or self.transport in ("ofi", "proxy"):
                raise TransportError(
                    f"only shm is built, and it cannot reach every rank: {obstacle}"
                )
        self.is_one_node = len(shm_peers) == self.mpi.size
        peers = ffi.new("int[]", shm_peers)
        config = {
            "mpi": _mpi.table(self._core_comm),
            "rank": self.mpi.rank,
            "size": self.mpi.size,
            "shm_peers": peers,
            "shm_peer_count": len(shm_peers),
        }
        handle = ffi.new("ms_comm**")
        check(lib.ms_comm_create(ffi.new("ms_comm_config*", config), handle))
        self.handle = handle[0]

    def propose(self, statement: str | Exception) -> Agreement:
        """Begins an agreement, and keeps it alive for as long as MPI is working on it."""
        agreement = Agreement(self.mpi, statement)
        self._forget_agreements()
        self._agreements.append(agreement)
        return agreement

    @contextmanager
    def agreeing(self, call: str) -> Iterator[Callable[[str], None]]:
        """Raises on every rank if the block raises on any, or if their statements differ."""
        statements = [call]
        try:
            yield statements.append
        except Exception as error:
            _wait_for_all(self.propose(error).has_arrived, call)
            raise
        agreement = self.propose(statements[-1])
        _wait_for_all(agreement.has_arrived, call)
        if objection := agreement.objection():
            raise objection

    def free_requests(self) -> None:
        for request in list(self.requests):
            request.free()

    def try_close(self) -> bool:
        """Repeat until true, which it is once every rank has got here."""
        if not check(lib.ms_comm_free(self.handle)):
            return False
        self.handle = None
        self._free_communicators()
        return True

    def _forget_agreements(self) -> None:
        while self._agreements and self._agreements[0].has_arrived():
            del self._agreements[0]

    def _free_communicators(self) -> None:
        if self._core_comm is not None:
            self._core_comm.Free()
        self._forget_agreements()
        if self._agreements:
            _lifetime.keep_for_ever(self._agreements)  # a collective cannot be cancelled
        else:
            self.mpi.Free()
