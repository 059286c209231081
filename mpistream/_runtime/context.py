"""The state behind a Comm: private MPI communicators, and the runtime's communicator.

A context outlives its Comm, because closing takes every rank whereas `Comm.free` is local.
"""

import os
import weakref
from collections import Counter
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Any, TypeVar

from mpistream._base.arguments import integer, one_of
from mpistream._base.errors import UsageError
from mpistream._base.native import c_string, check, error_for, ffi, lib, text_from, text_of
from mpistream._runtime import duplicates, lifetime, mpi, nccl, settings, sharing
from mpistream._runtime.calls import CollectiveCalls
from mpistream._runtime.count_lines import Lines
from mpistream._runtime.mpi import MPI
from mpistream._runtime.private_comms import PrivateComms
from mpistream._runtime.subprocesses import spare_the_copy
from mpistream._runtime.waiting import in_background
from mpistream._tuning.dispatcher import Dispatcher
from mpistream._version import __version__
from mpistream.patterns.topology import Topology

T = TypeVar("T")

SYSFS = "/sys"
_SERIES_OF_PRIVATE_COMMS = lib.MS_FIRST_FREE_SERIES
_THREAD_ADVICE = c_string(
    "leave mpi4py.rc.thread_level and MPI4PY_RC_THREAD_LEVEL at 'multiple', "
    "or ask MPI_Init_thread for it"
)


class Context(CollectiveCalls):
    """Python's collectives, the runtime and PrivateComms each have their own MPI communicator,
    because ranks may interleave the collectives of the three in different orders."""

    def __init__(self, user_comm: MPI.Intracomm, *arguments: Any) -> None:
        """`arguments` are those of `_agree_on_settings`."""
        spare_the_copy()
        super().__init__(duplicates.of_users(user_comm, "Comm()"))
        self.requests: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.collectives = 0
        self.requests_with: Counter[int] = Counter()  # by peer, those made among neighbours
        self.decisions: dict[Any, Any] = {}  # the algorithms and tables of recent collectives
        self.lines = Lines(self.size)
        self._runtime_comm: MPI.Comm | None = None
        self._is_stuck_in_mpi = self._has_left = False
        try:
            self._agree_on_settings(*arguments)
            self._create(duplicates.persevere(self._make_communicators))
            self._connect()
        except Exception:
            if self._is_stuck_in_mpi:
                lifetime.keep_for_ever(self)
            elif self.handle is None:
                self._free_communicators()
            else:
                lifetime.retire_context(self)
            raise

    def _agree_on_settings(
        self, transport: Any, ranks_per_node: Any, priority: Any, mlcc: Any
    ) -> None:
        with self.agreeing("Comm()") as state:
            duplicates.check_room()
            self.mlcc, shares = mlcc, sharing.checked_fields(priority, mlcc)
            self.priority = priority
            transport = "auto" if transport is None else transport
            run = 0 if ranks_per_node is None else integer("ranks_per_node", ranks_per_node, 1)
            self._fields = {
                "transport": c_string(one_of("transport", transport, settings.TRANSPORTS)),
                "ranks_per_node": min(run, 2**31 - 1),
                "sharing": shares,
                "world_rank": MPI.COMM_WORLD.rank,
                "world_size": MPI.COMM_WORLD.size,
                "sysfs": ffi.new("char[]", os.fsencode(SYSFS)),
                "thread_advice": _THREAD_ADVICE,
            }
            self._options = options = ffi.new("ms_comm_options*", self._fields)
            statement = text_from(lib.ms_comm_options_resolve, options)
            self.transport, self.ranks_per_node = text_of(options.transport), options.ranks_per_node
            if mlcc is not None and self.transport == "ofi":
                raise UsageError(sharing.NOT_ON_A_NIC)
            self.dispatcher = Dispatcher.from_file(settings.read("TUNING"))
            state(
                f"mpistream {__version__} with {statement}, priority={priority!r}, "
                f"congestion_control={mlcc} and {self.dispatcher.statement}"
            )

    def bounded(self, step: Callable[[], T], call: str) -> T:
        """Runs blocking MPI calls on a thread, so that the time-out and Ctrl-C still work."""
        if MPI.Query_thread() != MPI.THREAD_MULTIPLE:
            return step()
        outcome = in_background(step)
        self._is_stuck_in_mpi = True
        self.wait_for_all(lambda: bool(futures.wait([outcome], 0.05).done), call)
        self._is_stuck_in_mpi = False
        return outcome.result()

    def _make_communicators(self) -> MPI.Intracomm:
        """Returns the node's communicator. If any rank has run out of them, all ranks raise."""
        made: list[MPI.Intracomm] = []

        def make() -> MPI.Exception | None:
            try:
                made.append(self.mpi.Dup())
                made.append(self.mpi.Dup())
                made.append(duplicates.split_by_node(self.mpi))
            except MPI.Exception as error:
                return error
            return None

        cause = self.bounded(make, "Comm()")
        agreement = self.propose(cause or "Comm()")
        self.wait_for_all(agreement.is_over, "Comm()")
        if agreement.objection():
            for comm in made:
                comm.Free()
            raise duplicates.ShortageError from cause
        self._runtime_comm, parent, node = made
        self.private_comms = PrivateComms(
            parent, partial(self.check_leavers, _SERIES_OF_PRIVATE_COMMS)
        )
        return node

    def _create(self, node: MPI.Intracomm) -> None:
        assert self._runtime_comm is not None
        world_ranks = ffi.new("int[]", mpi.world_ranks(self.mpi))
        node_fields = mpi.word(node), node.rank, node.size
        fields = mpi.table(self._runtime_comm), self.rank, self.size, *node_fields, world_ranks
        handle = ffi.new("ms_comm**")

        def create() -> Exception | None:
            status = lib.ms_comm_create(self._options, ffi.new("ms_group*", fields), handle)
            node.Free()
            return error_for(status) if status else None

        failure = self.bounded(create, "Comm()")
        try:
            with self.agreeing("Comm()"):
                if failure is not None:
                    raise failure
        except BaseException:
            lib.ms_comm_discard(handle[0])  # freeing is collective, but some ranks have none
            raise
        self.handle = handle[0]
        lifetime.contexts.append(self)

    def _connect(self) -> None:
        facts = lib.ms_comm_describe(self.handle)
        self.topology = Topology(facts.node_of[0 : self.size])
        self.is_one_host = bool(facts.is_one_host)
        with self.agreeing("Comm()"):
            if facts.home:
                self.lines.open_board(self, facts.home)
            self.wait_for_all(lambda: check(lib.ms_comm_connect(self.handle, True)), "Comm()")
            check(lib.ms_comm_check_routes(self.handle))
        self.fabric = text_of(lib.ms_comm_describe(self.handle).nic)
        # This many more requests may get NCCL from algorithm="auto".
        self.nccl_choices = nccl.MOST_CHOSEN * (
            self.dispatcher.knows("nccl") and nccl.is_usable(self)
        )

    def check_neighbours(self) -> None:
        """Raises PeerError if a rank on this machine has died."""
        if self.handle is not None:
            check(lib.ms_comm_check_neighbours(self.handle))

    def live_requests(self) -> list[Any]:
        """Unlike iterating, this is safe while another thread adds one."""
        return [one for reference in self.requests.valuerefs() if (one := reference()) is not None]

    def free_requests(self) -> None:
        for request in self.live_requests():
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
        """Makes every wait fail on the other ranks."""
        if self.handle is not None:
            self._tell(lib.MS_SERIES_FAILURE, 0, why)

    def _tell(self, series: int, calls: int, why: str) -> None:
        check(lib.ms_comm_leave(self.handle, series, calls, why.encode(errors="replace")))

    def try_close(self) -> bool:
        """Returns true once every rank has called it. Call it again until then."""
        if self.handle is None:
            return True
        self.leave("has freed its communicator")
        if not check(lib.ms_comm_free(self.handle)):
            return False
        self.handle = None
        lifetime.contexts.remove(self)
        self.lines.close()
        self._free_communicators()
        return True

    def _free_communicators(self) -> None:
        if self._runtime_comm is not None:
            self._runtime_comm.Free()
            self.private_comms.free()
        if self.is_quiet():
            self.mpi.Free()
        else:
            lifetime.keep_for_ever(self._sends)
