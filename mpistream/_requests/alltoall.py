"""All-to-alls: of equal blocks, and of counts that may change on every step."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mpistream._arrays import gpu
from mpistream._arrays.buffers import Buffer
from mpistream._base.arguments import one_of
from mpistream._base.errors import UsageError
from mpistream._requests import alltoall_costs
from mpistream._requests.binding import Plan, VectorBinding
from mpistream._requests.operands import apart, check_same_length, pair
from mpistream.patterns.alltoall import ALGORITHMS, Planner, steps_of
from mpistream.patterns.steps import Flag, StepTable

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.context import Context

# With more ranks, a channel of full size for each block would use up the NIC's counters.
_MOST_UNPIPED_RANKS = 64


def of_blocks(context: "Context", send: Any, recv: Any, algorithm: str) -> Plan:
    one_of("algorithm", algorithm, ALGORITHMS)
    source, target = pair(send, recv)
    check_same_length(source, target)
    if source.length % context.size:
        raise UsageError(
            f"{source.length} elements do not make equal blocks for {context.size} ranks; "
            "use alltoallv_init"
        )
    operands = apart(source, target, keeps_output=False)
    planner, capacity = Planner(context.topology, context.rank), source.nbytes + target.nbytes
    block = source.nbytes // context.size
    ones = np.ones(context.size, np.int64)
    costs = alltoall_costs.known(context).by_place[operands.place != gpu.HOST]
    traffic = planner.traffic(ones, stride=0, unit=block)
    plan = planner.plan(traffic, algorithm, planner.step_bytes(capacity), costs)
    chosen, steps = ALGORITHMS[plan.algorithm], steps_of(plan)
    if chosen != "fast" and context.size <= _MOST_UNPIPED_RANKS:
        steps["flags"] &= ~np.uint8(Flag.PIPED)
    bound = VectorBinding(
        StepTable(steps, planner.scratch_bytes(chosen, capacity)),
        operands,
        algorithm=chosen,
        in_bytes=True,
        is_synchronizing=chosen == "direct" and block > 0,
        has_common_rounds=True,
    )
    what = f"an all-to-all of {source.length} x {source.element}"
    return bound, f"{what}, algorithm={algorithm!r} ({chosen})"


class RowsBinding(VectorBinding):
    """Binds an all-to-allv, whose schedule only declares pipes until there are counts."""

    def __init__(self, context: "Context", send: Buffer, recv: Buffer, algorithm: str) -> None:
        planner, capacity = Planner(context.topology, context.rank), send.nbytes + recv.nbytes
        pipes = planner.pipes(algorithm, capacity, bool(context.fabric))
        super().__init__(
            StepTable(pipes, planner.scratch_bytes(algorithm, capacity)),
            apart(send, recv, keeps_output=True),
            algorithm=algorithm,
            in_bytes=True,
            has_common_rounds=True,
            is_replannable=True,
        )
        self.send = send
        self.terms = {  # the fields of an ms_counts_header that never change
            "recv_rows": recv.shape[0],
            "step_bytes": planner.step_bytes(capacity),
            "is_on_gpu": {send.place, recv.place} != {gpu.HOST},
            "has_fabric": bool(context.fabric),
        }


def rows_of(send: Any, recv: Any, algorithm: str) -> tuple[Buffer, Buffer, str]:
    """Checks an all-to-allv's arguments. Returns its two buffers, and a statement of them."""
    one_of("algorithm", algorithm, ALGORITHMS)
    source, target = pair(send, recv)
    if not source.shape or not target.shape:
        raise UsageError("the counts are rows of axis 0, so both buffers need an axis")
    if source.shape[1:] != target.shape[1:]:
        raise UsageError(
            f"the send buffer's rows have shape {source.shape[1:]}, "
            f"but the receive buffer's have {target.shape[1:]}"
        )
    what = f"an all-to-allv of {source.element} in rows of shape {source.shape[1:]}"
    return source, target, f"{what}, algorithm={algorithm!r}"


def of_rows(context: "Context", send: Any, recv: Any, algorithm: str) -> Plan:
    source, target, what = rows_of(send, recv, algorithm)
    return RowsBinding(context, source, target, algorithm), what
