"""Binds a user's own schedule, and counts its terms together with the other ranks."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from mpistream._arrays import reductions
from mpistream._arrays.buffers import Buffer, as_buffer
from mpistream._arrays.reductions import Reduction
from mpistream._base.errors import UsageError
from mpistream._requests.binding import Plan, VectorBinding
from mpistream._requests.operands import NO_BUFFER, apart, check_alike
from mpistream.patterns import partials, steps
from mpistream.patterns.steps import Kind, StepTable
from mpistream.schedules import Schedule

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.context import Context

_MOST_TERMS = 2**30


class CustomBinding(VectorBinding):
    """Runs the steps as they were written. Its vote says that this might overflow on the way."""

    def __init__(
        self, table: StepTable, source: Buffer, target: Buffer, reduction: Reduction | None, op: str
    ) -> None:
        super().__init__(table, apart(source, target, keeps_output=True), reduction=reduction)
        self._table, self._source, self._target, self._op = table, source, target, op
        if reduction and not reduction.divisor and Reduction.of(op, target, 3).is_wide(3):
            self.vote = partials.may_have_partials(table)

    def widen(self, context: "Context", number: int) -> Generator[None, None, VectorBinding | None]:
        """Collective, and yields while it waits. Returns None if there are no partial results."""
        source, target = self._source.as_numbers(), self._target.as_numbers()
        counter = partials.TermCounter(self._table, source.length, target.length)
        for kind, peer, rows in counter.operations():
            if kind == Kind.SEND:
                context.send_object(counter.terms_of(rows), peer, number)
            elif kind == Kind.RECV:
                counter.receive(rows, (yield from context.receive_object(peer, number)))
            else:
                counter.copy(rows)
        most, rank, size = counter.most, context.rank, context.size
        for power in range((size - 1).bit_length()):
            context.send_object(most, (rank + 2**power) % size, number)
            most = max(most, (yield from context.receive_object((rank - 2**power) % size, number)))
        if most <= 2:
            return None
        reduction = Reduction.of(self._op, target, int(min(most, _MOST_TERMS))).with_wide_total()
        operands = apart(source, target, keeps_output=True)
        return VectorBinding(counter.widened(most), operands, reduction=reduction)


def plan(context: "Context", schedule: Schedule, send: Any, recv: Any, op: object) -> Plan:
    if not isinstance(schedule, Schedule):
        raise UsageError(f"schedule must be an ms.schedules.Schedule, not {schedule!r}")
    if (schedule.rank, schedule.size) != (context.rank, context.size):
        raise UsageError(
            f"the schedule is for rank {schedule.rank} of {schedule.size}, "
            f"but this is rank {context.rank} of {context.size}"
        )
    source = NO_BUFFER if send is None else as_buffer(send, "the send buffer", writable=False)
    target = NO_BUFFER if recv is None else as_buffer(recv, "the receive buffer", writable=True)
    source = target.run(slice(0, 0)) if send is None else source
    target = source.run(slice(0, 0)) if recv is None else target
    table, op, reduction = schedule._table(), reductions.op_name(op), None
    if op == "avg" or table.steps["with_buffer"].any():
        source, target = source.as_numbers(), target.as_numbers()
        reduction = Reduction.of(op, target, context.size)
    check_alike(source, target)
    if (source.length, target.length) != schedule._lengths:
        raise UsageError(
            "the schedule has an input of {} elements and an output of {}, but the buffers "
            "have {} and {}".format(*schedule._lengths, source.length, target.length)
        )
    if reduction and reduction.divisor:
        table = steps.in_wide(table, source.length, target.length)
        reduction = reduction.with_wide_total()
    bound = CustomBinding(table, source, target, reduction, op)
    return bound, f"a schedule on {target.element}, op={op!r}"
