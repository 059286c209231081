"""What a Comm owns underneath: private MPI communicators and the core's matcher.

It outlives its Comm, because closing takes every rank whereas `Comm.free` is local.
"""

import weakref
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from mpistream import _ending, _fabric, _lifetime, _mpi, _nodes, _routing, _settings, _trace
from mpistream._agreement import Agreement
from mpistream._alltoall_lines import Lines
from mpistream._core import check, ffi, lib
from mpistream._dispatcher import Dispatcher
from mpistream._errors import Timeout, TransportError
from mpistream._mpi import MPI
from mpistream._private_comms import PrivateComms
from mpistream._sharing import Sharing
from mpistream._version import __version__
from mpistream._waiting import in_background, poll_until

if TYPE_CHECKING:
    from mpistream._request import Request

T = TypeVar("T")


class Context:
    def __init__(self, user_comm: MPI.Intracomm, **arguments: object) -> None:
        # One communicator for Python's collectives, one for the core and one for PrivateComms,
        # since ranks may get to their collectives on each in a different order.
        _ending.note_use_of_mpi()
        self.handle: Any = None
        self._is_stuck_in_mpi = False
        self.mpi, duplication = user_comm.Idup()
        self.wait_for_all(duplication.Test, "Comm()")
        self.mpi.Set_errhandler(MPI.ERRORS_RETURN)
        self.requests: weakref.WeakSet[Request] = weakref.WeakSet()
        self.collectives = 0
        self.lines = Lines(self.mpi.size)
        self._core_comm: MPI.Comm | None = None
        self._agreements: list[Agreement] = []
        try:
            self._agree_on_settings(**arguments)
            self._create_core()
        except Exception:
            if self._is_stuck_in_mpi:
                _lifetime.keep_for_ever(self)
            elif self.handle is None:
                self._free_communicators()
            else:
                _lifetime.retire_context(self)
            raise

    def _agree_on_settings(
        self,
        transport: object,
        ranks_per_node: object,
        priority: object,
        congestion_control: object,
    ) -> None:
        with self.agreeing("Comm()") as state:
            _settings.timeout()
            _settings.traffic_class()
            _settings.gpu_ipc()
            _settings.checks()
            self.transport = _settings.transport(transport)
            self.ranks_per_node = _settings.ranks_per_node(ranks_per_node)
            self.sharing = Sharing.checked(priority, congestion_control, self.transport)
            self.dispatcher = Dispatcher.from_settings()
            self._is_traced = _trace.open_file()
            # The software provider is for tests, and is never chosen for anybody.
            self._provider = _settings.provider() if self.transport == "ofi" else "cxi"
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

    def _survey(self) -> _nodes.Node:
        self._core_comm = self.mpi.Dup()
        self.private_comms = PrivateComms(self.mpi)
        node = _nodes.survey(self.mpi)
        self.topology = _nodes.topology(self.mpi, node, self.ranks_per_node)
        return node

    def _create_core(self) -> None:
        node = self._bounded(self._survey)
        is_one_node = len(node.ranks) == self.mpi.size
        self.is_one_host = is_one_node and node.obstacle is None
        routing = _routing.plan(self.mpi, node, self.transport, self.ranks_per_node)
        shares_memory = len(routing.shm_peers) == self.mpi.size
        chooses_network = self.transport == "auto" and not shares_memory
        fabric = None
        if self.transport == "ofi" or chooses_network:
            fabric = _fabric.choose(self._provider, node.comm, is_one_node)
            fabric.traffic_class = self.sharing.traffic_class
            self._bounded(partial(fabric.count_sharers, node.comm))
        node.comm.Free()

        assert self._core_comm is not None
        table = _mpi.table(self._core_comm)
        peers = ffi.new("int[]", routing.shm_peers)
        world_ranks = ffi.NULL
        if self._is_traced:
            world_ranks = ffi.new("int[]", self._bounded(partial(_trace.join, self._core_comm)))
        config = {
            "mpi": table,
            "rank": self.mpi.rank,
            "size": self.mpi.size,
            "world_ranks": world_ranks,
            "shm_peers": peers,
            "shm_peer_count": len(peers),
            "uses_gpu_ipc": _settings.gpu_ipc(),
            "checks": _settings.checks(),
            "sharing": self.sharing.fields,
            "uses_proxy": (self.transport == "proxy" or chooses_network)
            and table["thread_multiple"],
        }
        handle = ffi.new("ms_comm**")
        check(lib.ms_comm_create(ffi.new("ms_comm_config*", config), handle))
        self.handle = handle[0]
        _lifetime.contexts.append(self)
        _ending.hook_finalize()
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
            _routing.check_available(self.transport, routing, self.mpi.size, bool(self.fabric))

    def check_neighbours(self) -> None:
        """Raises PeerError if a rank on this machine has died."""
        if self.handle is not None:
            check(lib.ms_comm_check_neighbours(self.handle))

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
            self.wait_for_all(self.propose(error).has_arrived, call)
            raise
        agreement = self.propose(statements[-1])
        self.wait_for_all(agreement.has_arrived, call)
        if objection := agreement.objection():
            raise objection

    def finish(self, request: MPI.Request, call: str) -> None:
        """Waits for an MPI request of a collective call, under the time-out."""
        try:
            self.wait_for_all(request.Test, call, yield_seconds=1.0)  # MPI works only if polled
        finally:
            if request:
                _lifetime.keep_for_ever(request)

    def free_requests(self) -> None:
        for request in list(self.requests):
            request.free()

    def try_close(self) -> bool:
        """Repeat until true, which it is once every rank has got here."""
        if not check(lib.ms_comm_free(self.handle)):
            return False
        self.handle = None
        self.lines.close()
        self._free_communicators()
        return True

    def wait_for_all(self, is_done: Callable[[], bool], call: str, **pace: float) -> None:
        def is_over() -> bool:
            if is_done():
                return True
            self.check_neighbours()
            return False

        timeout = _settings.timeout_or_default()
        if not poll_until(is_over, timeout, **pace):
            raise Timeout(
                f"{call} is collective, and some rank has not done its part "
                f"within {timeout:g} s (MPISTREAM_TIMEOUT)"
            )

    def _forget_agreements(self) -> None:
        while self._agreements and self._agreements[0].has_arrived():
            del self._agreements[0]

    def _free_communicators(self) -> None:
        if self._core_comm is not None:
            self._core_comm.Free()
            self.private_comms.free()
        self._forget_agreements()
        if self._agreements:
            _lifetime.keep_for_ever(self._agreements)  # a collective cannot be cancelled
        else:
            self.mpi.Free()
