"""What grids and meshes share: the plan of a halo exchange, or of its reverse."""

import math
from collections.abc import Callable, Sequence

from mpistream._arrays import gpu
from mpistream._arrays.buffers import Buffer
from mpistream._arrays.reductions import Reduction, op_name
from mpistream._base.errors import UsageError
from mpistream._requests.binding import Binding, Plan
from mpistream.patterns import halo

Traffic = Sequence[halo.Traffic[halo.Parts]]  # for each field
Planner = Callable[[Traffic, int, Sequence[Buffer]], Plan]


def exchange(ready: object, traffic: Traffic, rank: int, fields: Sequence[Buffer]) -> Plan:
    table = halo.gather(traffic, rank, bool(ready))
    return Binding(table, fields), f"ready={bool(ready)}"


def _least_folded(op: str, field: Buffer) -> float:
    """Returns the least number of contributions that a cell cannot take one by one, in place."""
    of_two, of_three = (Reduction.of(op, field, terms) for terms in (2, 3))
    if field.is_swapped or of_two.widening > 1 or (op == "prod" and "complex" in field.element):
        return 1
    # Two contributions make a partial result. The host's sums recover if that overflows.
    may_overflow = of_three.widening > 1 or (of_three.headroom and field.place != gpu.HOST)
    return 2 if may_overflow else math.inf


def reduction(op: object, traffic: Traffic, rank: int, fields: Sequence[Buffer]) -> Plan:
    if (name := op_name(op)) == "avg":
        raise UsageError("op cannot be 'avg' in a halo reduction; sum, and then divide")
    table = halo.scatter(traffic, rank, [_least_folded(name, one.as_numbers()) for one in fields])
    return Binding(table, fields, name), f"op={name!r}"
