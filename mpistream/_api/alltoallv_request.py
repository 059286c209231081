"""The request of an all-to-allv, whose counts may change on every step."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from mpistream._api.request import Request
from mpistream._base.errors import Timeout, UsageError
from mpistream._base.native import check, lib
from mpistream._queues import pending
from mpistream._queues.stream import Stream
from mpistream._requests.alltoall import RowsBinding
from mpistream._requests.alltoall_exchange import CountExchange
from mpistream._requests.alltoall_streamed import StreamedBinding
from mpistream._runtime import settings
from mpistream._runtime.waiting import poll_until
from mpistream.patterns.alltoall import ALGORITHMS

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.context import Context


class AlltoallvRequest(Request):
    """An all-to-allv, from `Comm.alltoallv_init`. The stream or `set_counts` gives its counts."""

    def __init__(
        self,
        owner: object,
        context: "Context",
        binding: RowsBinding | StreamedBinding,
        name: str,
        sequence: int,
    ) -> None:
        super().__init__(owner, context, binding, name, sequence)
        self._exchange: CountExchange | None = None
        self._start_planner: Any = None
        if isinstance(binding, RowsBinding):
            self._exchange = CountExchange(context, self._handle(), binding, sequence)
        else:
            self._start_planner = binding.start_planner
        self._loop: tuple[Stream, int] | None = None  # a ticket behind its last loop

    @property
    def algorithm(self) -> str:
        """The algorithm that was asked for; with "auto", the one chosen for the latest counts."""
        if self._start_planner is not None:
            return ALGORITHMS[int(self._start_planner.taken)]
        return self._exchange.algorithm if self._exchange else str(self._algorithm)

    def set_counts(self, send_counts: Any, recv_counts: Any = None) -> npt.NDArray[np.int64]:
        """Collective. Later starts send `send_counts[r]` rows to rank r, packed in rank order.

        Returns the rows that will come from each rank; `recv_counts`, if given, must equal them.
        It waits for the other ranks, and for queued work only if that uses the counts, or replays
        the request `until` a flag is set.
        After bad counts the old ones remain.
        A time-out or Ctrl-C frees the request, since the others may go on with the new ones.
        """
        self._owner._open_context()
        if self._exchange is None:
            raise UsageError(
                f"{self._name}: it reads its counts in the stream, so set_counts is refused; "
                "write the array that was given as send_counts"
            )
        if self._routes is None:
            self._await_agreement()
        if self._loop is not None:  # the new counts apply from a start whose number must be known
            stream, ticket = self._loop
            if stream.refusal is None:
                stream.wait(ticket, math.inf, "set_counts")
            self._loop = None
        for counts in (send_counts, recv_counts):
            if counts is not None and type(counts) is not list:
                pending.wait_briefly_for(counts, "set_counts")
        try:
            return self._exchange.run(self._check_open, send_counts, recv_counts)
        finally:
            if self._exchange.is_in_doubt:
                self.free()  # ranks with different plans would silently misplace bytes

    def _await_agreement(self) -> None:
        """Raises if alltoallv_init failed on some rank, which would never call set_counts."""
        timeout = settings.timeout_or_default()

        def has_agreed() -> bool:
            return not self._address or check(lib.ms_request_test_agreement(self._handle()))

        if not poll_until(has_agreed, timeout):
            raise Timeout(f"{self._name}: some rank has not made this request in {timeout:g} s")

    def _finish_match(self) -> None:
        super()._finish_match()
        if self._exchange is not None:
            self._exchange.note_match()
