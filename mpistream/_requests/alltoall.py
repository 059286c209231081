"""All-to-alls: of equal blocks, and of counts that may change on every step."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from mpistream._api.request import Request
from mpistream._arrays.buffers import Buffer
from mpistream._base.arguments import one_of
from mpistream._base.errors import MatchError, Timeout, UsageError
from mpistream._queues import pending
from mpistream._requests import alltoall_costs
from mpistream._requests.alltoall_exchange import CountExchange
from mpistream._requests.flat import Flat
from mpistream._requests.operands import apart, check_same_length, pair
from mpistream._runtime import gpu, settings
from mpistream._runtime.waiting import poll_until
from mpistream.patterns.alltoall import ALGORITHMS, Planner, steps_of
from mpistream.patterns.flat import Flag, FlatSchedule

if TYPE_CHECKING:
    from mpistream._api.comm import Comm, Plan

# With more ranks, a channel of full size for each block would use up the NIC's counters.
_MOST_UNPIPED_RANKS = 64


def _capacity(buffers: Sequence[Buffer]) -> int:
    return sum(buffer.length * buffer.itemsize for buffer in buffers)


class AlltoallvRequest(Request):
    """An all-to-allv, from `Comm.alltoallv_init`. It cannot start until it has counts."""

    def __init__(
        self, comm: "Comm", schedule: Flat, buffers: Sequence[Buffer], name: str, sequence: int
    ) -> None:
        super().__init__(comm, schedule, buffers, name, sequence)
        context, (send, recv) = comm._open_context(), buffers
        terms = {
            "sequence": sequence,
            "recv_rows": recv.shape[0],
            "step_bytes": Planner(context.topology, comm.rank).step_bytes(_capacity(buffers)),
            "is_on_gpu": {send.place, recv.place} != {gpu.HOST},
            "has_fabric": bool(context.fabric),
        }
        self._exchange = CountExchange(context, self._handle(), schedule, send, terms)

    @property
    def algorithm(self) -> str:
        """The one that was asked for; after "auto", the one that it took for the latest counts."""
        return self._exchange.algorithm

    def set_counts(self, send_counts: Any, recv_counts: Any = None) -> npt.NDArray[np.int64]:
        """Collective. Later starts send `send_counts[r]` rows to rank r, packed in rank order.

        Returns the rows that will come from each rank; `recv_counts`, if given, must equal them.
        It waits for the other ranks, and for queued work only if that uses the counts.
        After bad counts the old ones remain.
        A time-out or Ctrl-C frees the request, since the others may go on with the new ones.
        """
        context = self._comm._open_context()
        if self._routes is None:
            self._await_agreement()
        for counts in (send_counts, recv_counts):
            if counts is not None and type(counts) is not list:
                pending.wait_briefly_for(counts, "set_counts")
        try:
            return self._exchange.run(context, self, send_counts, recv_counts)
        finally:
            if self._exchange.is_in_doubt:
                self.free()  # two plans would misplace bytes, and say nothing

    def _await_agreement(self) -> None:
        """A rank whose alltoallv_init failed would never come to set_counts."""
        assert self._agreement is not None
        if not poll_until(self._agreement.has_arrived, timeout := settings.timeout_or_default()):
            raise Timeout(f"{self._name}: some rank has not made this request in {timeout:g} s")
        if objection := self._agreement.objection():
            raise MatchError(f"{self._name}: {objection}")

    def _test_match(self) -> bool:
        is_matched = super()._test_match()
        if is_matched:
            self._exchange.note_match()
        return is_matched


def _of_blocks(comm: "Comm", send: Any, recv: Any, algorithm: str) -> "Plan":
    one_of("algorithm", algorithm, ALGORITHMS)
    source, target = buffers = pair(send, recv)
    check_same_length(source, target)
    if source.length % comm.size:
        raise UsageError(
            f"{source.length} elements do not make equal blocks for {comm.size} ranks; "
            "use alltoallv_init"
        )
    context, operands = comm._open_context(), apart(source, target, keeps_output=False)
    planner, capacity = Planner(context.topology, comm.rank), _capacity(buffers)
    block = source.length // comm.size * source.itemsize
    ones = np.ones(comm.size, np.int64)
    costs = alltoall_costs.known(context).by_place[operands.place != gpu.HOST]
    traffic = planner.traffic(ones, stride=0, unit=block)
    plan = planner.plan(traffic, algorithm, planner.step_bytes(capacity), costs)
    chosen, steps = ALGORITHMS[plan.algorithm], steps_of(plan)
    if chosen != "fast" and comm.size <= _MOST_UNPIPED_RANKS:
        steps["flags"] &= ~np.uint8(Flag.PIPED)
    bound = Flat(
        FlatSchedule(steps, planner.scratch_bytes(chosen, capacity)),
        operands,
        algorithm=chosen,
        in_bytes=True,
        is_synchronizing=chosen == "direct" and block > 0,
        has_common_rounds=True,
    )
    what = f"an all-to-all of {source.length} x {source.element}"
    return bound, buffers, f"{what}, algorithm={algorithm!r} ({chosen})"


def _of_rows(comm: "Comm", send: Any, recv: Any, algorithm: str) -> "Plan":
    one_of("algorithm", algorithm, ALGORITHMS)
    source, target = buffers = pair(send, recv)
    if not source.shape or not target.shape:
        raise UsageError("the counts are rows of axis 0, so both buffers need an axis")
    if source.shape[1:] != target.shape[1:]:
        raise UsageError(
            f"the send buffer's rows have shape {source.shape[1:]}, "
            f"but the receive buffer's have {target.shape[1:]}"
        )
    context = comm._open_context()
    planner, capacity = Planner(context.topology, comm.rank), _capacity(buffers)
    pipes = planner.pipes(algorithm, capacity, bool(context.fabric))
    bound = Flat(
        FlatSchedule(pipes, planner.scratch_bytes(algorithm, capacity)),
        apart(source, target, keeps_output=True),
        algorithm=algorithm,
        in_bytes=True,
        has_common_rounds=True,
        is_replannable=True,
    )
    what = f"an all-to-allv of {source.element} in rows of shape {source.shape[1:]}"
    return bound, buffers, f"{what}, algorithm={algorithm!r}"


def alltoall_init(comm: "Comm", send: Any, recv: Any, algorithm: str) -> Request:
    return comm._collective_init("all-to-all", partial(_of_blocks, comm, send, recv, algorithm))


def alltoallv_init(comm: "Comm", send: Any, recv: Any, algorithm: str) -> AlltoallvRequest:
    plan = partial(_of_rows, comm, send, recv, algorithm)
    return comm._collective_init_as(AlltoallvRequest, "all-to-allv", plan)
