"""What a Comm owns underneath: private MPI communicators and the core's matcher.

It outlives its Comm, because closing takes every rank whereas `Comm.free` is local.
"""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from mpistream._base.errors import TransportError
from mpistream._base.native import check, ffi, lib
from mpistream._runtime import duplicates, launcher, lifetime, mpi, nodes, settings, trace
from mpistream._runtime.agreement import Agreement
from mpistream._runtime.collective_waits import wait_for_all
from mpistream._runtime.count_lines import Lines
from mpistream._runtime.fabric import choose
from mpistream._runtime.mpi import MPI
from mpistream._runtime.private_comms import PrivateComms
from mpistream._runtime.routing import check_available, plan
from mpistream._runtime.sharing import Sharing
from mpistream._runtime.subprocesses import spare_the_copy
from mpistream._runtime.waiting import in_background
from mpistream._tuning.dispatcher import Dispatcher
from mpistream._version import __version__

if TYPE_CHECKING:
    from mpistream._api.request import Request

T = TypeVar("T")

_SERIES_OF_PRIVATE_COMMS = lib.MS_FIRST_FREE_SERIES


class Context:
    def __init__(self, user_comm: MPI.Intracomm, **arguments: object) -> None:
        # One communicator for Python's collectives, one for the core and one for PrivateComms,
        # since ranks may get to their collectives on each in a different order.
        spare_the_copy()
        self.handle: Any = None
        self._is_stuck_in_mpi = False
        self.mpi = duplicates.of_users(user_comm, "Comm()")
        self.requests: weakref.WeakSet[Request] = weakref.WeakSet()
        self.collectives = 0
        self.lines = Lines(self.mpi.size)
        self._core_comm: MPI.Comm | None = None
        self._agreements: deque[Agreement] = deque()
        self._calls = 0  # collective ones, which all ranks count alike
        self._given_up = 0  # the last of them that this rank left in the middle
        self._has_left = False
        self._exit_monitor = launcher.ExitMonitor(())  # until the core can hear of failures
        try:
            self._agree_on_settings(**arguments)
            self._create_core()
        except Exception:
            if self._is_stuck_in_mpi:
                lifetime.keep_for_ever(self)
            elif self.handle is None:
                self._free_communicators()
            else:
                lifetime.retire_context(self)
            raise

    def _agree_on_settings(
        self,
        transport: object,
        ranks_per_node: object,
        priority: object,
        congestion_control: object,
    ) -> None:
        with self.agreeing("Comm()") as state:
            duplicates.check_room()
            settings.timeout()
            settings.traffic_class()
            settings.gpu_ipc()
            settings.checks()
            self.transport = settings.transport(transport)
            self.ranks_per_node = settings.ranks_per_node(ranks_per_node)
            self.sharing = Sharing.checked(priority, congestion_control, self.transport)
            self.dispatcher = Dispatcher.from_settings()
            self._is_traced = trace.open_file()
            # The software provider is for tests, and is never chosen for anybody.
            self._provider = settings.provider() if self.transport == "ofi" else "cxi"
            state(
                f"mpistream {__version__} with transport={self.transport!r}"
                + (f" on {self._provider}" if self.transport == "ofi" else "")
                + f", ranks_per_node={self.ranks_per_node}, {self.sharing.statement}"
                + f" and {self.dispatcher.statement}"
                + (", under MPISTREAM_TRACE" if self._is_traced else "")
            )

    def _bounded(self, step: Callable[[], T]) -> T:
        """Runs MPI calls that have no nonblocking form, within reach of the time-out and Ctrl-C."""
        if MPI.Query_thread() != MPI.THREAD_MULTIPLE:
            return step()
        outcome = in_background(step)
        self._is_stuck_in_mpi = True
        self.wait_for_all(lambda: bool(futures.wait([outcome], 0.05).done), "Comm()")
        self._is_stuck_in_mpi = False
        return outcome.result()

    def _make_communicators(self) -> MPI.Intracomm:
        """Returns the node's. If any rank is short of them, all raise, and keep none."""
        made: list[MPI.Intracomm] = []

        def make() -> MPI.Exception | None:
            try:
                made.append(self.mpi.Dup())
                made.append(self.mpi.Dup())
                made.append(nodes.split(self.mpi))
            except MPI.Exception as error:
                return error
            return None

        cause = self._bounded(make)
        agreement = self.propose(cause or "Comm()")
        self.wait_for_all(agreement.is_over, "Comm()")
        if agreement.objection():
            for comm in made:
                comm.Free()
            raise duplicates.ShortageError from cause
        self._core_comm, parent, node = made
        self.private_comms = PrivateComms(parent, partial(self._check, _SERIES_OF_PRIVATE_COMMS))
        return node

    def _survey(self, comm: MPI.Intracomm) -> nodes.Node:
        node = nodes.survey(self.mpi, comm)
        self.topology = nodes.topology(self.mpi, node, self.ranks_per_node)
        return node

    def _create_core(self) -> None:
        node = self._bounded(partial(self._survey, duplicates.persevere(self._make_communicators)))
        is_one_node = len(node.ranks) == self.mpi.size
        self.is_one_host = is_one_node and node.obstacle is None
        routing = plan(self.mpi, node, self.transport, self.ranks_per_node)
        shares_memory = len(routing.shm_peers) == self.mpi.size
        chooses_network = self.transport == "auto" and not shares_memory
        fabric = None
        if self.transport == "ofi" or chooses_network:
            fabric = choose(self._provider, node.comm, is_one_node)
            fabric.traffic_class = self.sharing.traffic_class
            self._bounded(partial(fabric.count_sharers, node.comm))
        node.comm.Free()

        assert self._core_comm is not None
        table = mpi.table(self._core_comm)
        peers = ffi.new("int[]", routing.shm_peers)
        world_ranks = ffi.NULL
        if self._is_traced:
            world_ranks = ffi.new("int[]", self._bounded(partial(trace.join, self._core_comm)))
        config = {
            "mpi": table,
            "rank": self.mpi.rank,
            "size": self.mpi.size,
            "world_ranks": world_ranks,
            "shm_peers": peers,
            "shm_peer_count": len(peers),
            "uses_gpu_ipc": settings.gpu_ipc(),
            "checks": settings.checks(),
            "sharing": self.sharing.fields,
            "uses_proxy": (self.transport == "proxy" or chooses_network)
            and table["thread_multiple"],
        }
        handle = ffi.new("ms_comm**")
        try:
            with self.agreeing("Comm()"):
                check(lib.ms_comm_create(ffi.new("ms_comm_config*", config), handle))
        except BaseException:
            lib.ms_comm_discard(handle[0])  # closing it would need the ranks that have none
            raise
        self.handle = handle[0]
        lifetime.contexts.append(self)
        for rank, name in node.names.items():
            check(lib.ms_comm_add_neighbour(self.handle, rank, ffi.new("ms_memory_name*", name)))

        with self.agreeing("Comm()"):
            if shares_memory:
                self.lines.open_board(self, node.names[0])
            self.fabric, refusal = None, ""
            try:
                self.fabric = fabric and fabric.open(self.handle)
            except TransportError as error:
                if self.transport == "ofi" or (fabric and fabric.is_wrongly_named):
                    raise TransportError(f"the ofi transport is unavailable: {error}") from None
                refusal = f"there is no Slingshot: {error}"
            check(
                lib.ms_comm_explain_network(self.handle, routing.reason.encode(), refusal.encode())
            )
            check_available(self.transport, routing, self.mpi.size, bool(self.fabric))

    def check_neighbours(self) -> None:
        """Raises PeerError if a rank on this machine has died."""
        if self.handle is not None:
            check(lib.ms_comm_check_neighbours(self.handle))

    def _check(self, series: int, call: int) -> None:
        """Raises PeerError if some rank will never make that call of the series."""
        if self.handle is None:
            self._exit_monitor.check()
        else:
            check(lib.ms_comm_check_leavers(self.handle, series, call))
            self.check_neighbours()

    def begin_call(self) -> int:
        """Every collective call begins with this, or with `propose`. Returns its number."""
        if lifetime.is_child_of_rank():
            check(lib.ms_rank_check())
        self._calls += 1
        return self._calls

    def propose(self, statement: str | Exception) -> Agreement:
        """Begins an agreement, and keeps it alive for as long as MPI is working on it."""
        number = self.begin_call()
        agreement = Agreement(
            self.mpi, statement, number, partial(self._check, lib.MS_SERIES_CALLS)
        )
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
            self.wait_for_all(self.propose(error).is_over, call)
            raise
        agreement = self.propose(statements[-1])
        self.wait_for_all(agreement.is_over, call)
        if objection := agreement.objection():
            raise objection

    def finish(self, request: MPI.Request, call: str) -> None:
        """Waits for an MPI request of a collective call, under the time-out."""
        try:
            self.wait_for_all(request.Test, call, yield_seconds=1.0)  # MPI works only if polled
        finally:
            if request:
                lifetime.keep_for_ever(request)

    def free_requests(self) -> None:
        for request in list(self.requests):
            request.free()

    def leave(self, why: str) -> None:
        """Tells the other ranks that this one will make no more calls. `why` follows "rank 3 "."""
        if self.handle is None or self._has_left:
            return
        self._has_left = True
        self._tell(lib.MS_SERIES_CALLS, self._calls - (self._given_up == self._calls), why)
        if (number := self.private_comms.first_unbegun()) is not None:
            self._tell(_SERIES_OF_PRIVATE_COMMS, number - 1, why)

    def fail(self, why: str) -> None:
        """Fails every wait of the other ranks."""
        if self.handle is not None:
            self._tell(lib.MS_SERIES_FAILURE, 0, why)

    def _tell(self, series: int, calls: int, why: str) -> None:
        check(lib.ms_comm_leave(self.handle, series, calls, why.encode(errors="replace")))

    def try_close(self) -> bool:
        """Repeat until true, which it is once every rank has got here."""
        self.leave("has freed its communicator")
        if not check(lib.ms_comm_free(self.handle)):
            return False
        self.handle = None
        self.lines.close()
        self._free_communicators()
        return True

    def wait_for_all(self, is_done: Callable[[], bool], call: str, **pace: float) -> None:
        number = self._calls
        try:
            wait_for_all(is_done, partial(self._check, lib.MS_SERIES_CALLS, number), call, **pace)
        except BaseException:
            self._given_up = number
            raise

    def _forget_agreements(self) -> None:
        while self._agreements and self._agreements[0].is_over():
            self._agreements.popleft()

    def _free_communicators(self) -> None:
        if self._core_comm is not None:
            self._core_comm.Free()
            self.private_comms.free()
        self._forget_agreements()
        if self._agreements:
            lifetime.keep_for_ever(self._agreements)  # a collective cannot be cancelled
        else:
            self.mpi.Free()
