"""The collective calls of one Comm: numbering them, waiting in them, and agreeing on them."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from mpistream._base.native import c_string, check, error_for, ffi, lib, result_of, status_for
from mpistream._runtime import launcher, lifetime, mpi, waiting
from mpistream._runtime.mpi import MPI

_SHARED_STATUSES = lib.MS_OK, lib.MS_ERR_USAGE, lib.MS_ERR_MATCH, lib.MS_ERR_TRANSPORT


class Agreement:
    """Tells all ranks what this rank is doing, or which exception stopped it."""

    def __init__(
        self, table: Any, rank: int, statement: str | Exception, number: int, vote: bool
    ) -> None:
        self.number = number  # among the Comm's collective calls
        status = status_for(statement) if isinstance(statement, Exception) else lib.MS_OK
        if status not in _SHARED_STATUSES:
            status = lib.MS_ERR_INTERNAL  # a Timeout here must not be a Timeout on other ranks
        text = c_string(str(statement))
        handle = result_of(
            "ms_agreement**", lib.ms_agreement_propose, table, rank, status, text, vote
        )
        self.handle = ffi.gc(handle, lib.ms_agreement_free)

    def is_over(self) -> bool:
        return check(lib.ms_agreement_test(self.handle))

    def objection(self) -> Exception | None:
        """Returns some rank's failure or a disagreement. Call it once the agreement is over."""
        return error_for(status) if (status := lib.ms_agreement_verdict(self.handle)) else None

    def has_votes(self) -> bool:
        """Whether any rank voted yes. Call it once the ranks have agreed."""
        return bool(lib.ms_agreement_has_votes(self.handle))


class CollectiveCalls:
    def __init__(self, comm: MPI.Intracomm) -> None:
        self.mpi, self.rank, self.size = comm, comm.rank, comm.size
        self.handle: Any = None  # the ms_comm, while there is one
        self._table = ffi.new("ms_mpi*", mpi.table(comm))
        self._calls = 0  # all ranks count the collective calls alike
        self._given_up = 0  # the last call that this rank abandoned
        self._sends: list[MPI.Request] = []  # of objects that have not been received yet
        self._sending = threading.Lock()
        self._exit_monitor = launcher.ExitMonitor(())  # used until the ms_comm exists

    def check_leavers(self, series: int, call: int) -> None:
        """Raises PeerError if some rank will never make that call of the series."""
        if self.handle is None:
            self._exit_monitor.check()
        else:
            check(lib.ms_comm_check_leavers(self.handle, series, call))

    def begin_call(self) -> int:
        """Every collective call begins with this, or with `propose`. Returns its number."""
        if lifetime.is_child_of_rank():
            check(lib.ms_rank_check())
        self._calls += 1
        return self._calls

    def propose(self, statement: str | Exception, vote: bool = False) -> Agreement:
        return Agreement(self._table, self.rank, statement, self.begin_call(), vote)

    @contextmanager
    def agreeing(self, call: str) -> Iterator[Callable[[str], None]]:
        """Raises on every rank if the block raises on any, or if their statements differ."""
        statements = [call]
        try:
            yield statements.append
        except Exception as error:
            self.wait_for_all(self.propose(error).is_over, call)
            raise
        agreement = self.propose(statements[-1])
        self.wait_for_all(agreement.is_over, call)
        if objection := agreement.objection():
            raise objection

    def send_object(self, thing: object, peer: int, number: int) -> None:
        """Sends a small object as a part of the call with that number, and does not wait."""
        with self._sending:
            self._sends = [request for request in self._sends if not request.Test()]
            self._sends.append(self.mpi.issend(thing, peer, number % mpi.tag_limit()))

    def probe_object(self, peer: int, number: int) -> MPI.Message | None:
        return self.mpi.improbe(peer, number % mpi.tag_limit())

    def receive_object(self, peer: int, number: int) -> Generator[None, None, Any]:
        while not (message := self.probe_object(peer, number)):
            self.check_leavers(lib.MS_SERIES_CALLS, number)
            yield
        return message.recv()

    def is_quiet(self) -> bool:
        """Whether MPI has finished with the communicator. What it has begun cannot be cancelled."""
        has_agreed = check(lib.ms_agreements_test_all(ffi.addressof(self._table, "comm")))
        return has_agreed and MPI.Request.Testall(self._sends)

    def finish(self, request: MPI.Request, call: str) -> None:
        """Waits for an MPI request of a collective call, under the time-out."""
        try:
            self.wait_for_all(request.Test, call, yield_seconds=1.0)  # MPI progresses if polled
        finally:
            if request:
                lifetime.keep_for_ever(request)

    def wait_for_all(self, is_done: Callable[[], bool], call: str, **pace: float) -> None:
        number = self._calls
        try:
            waiting.wait_for_all(
                is_done, partial(self.check_leavers, lib.MS_SERIES_CALLS, number), call, **pace
            )
        except BaseException:
            self._given_up = number
            raise
