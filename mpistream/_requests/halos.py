"""What grids and meshes share: the plan of a halo exchange, or of its reverse."""

from collections.abc import Callable, Sequence

from mpistream._arrays import reductions
from mpistream._arrays.buffers import Buffer
from mpistream._base.errors import UsageError
from mpistream._runtime import gpu
from mpistream.patterns import halo
from mpistream.patterns.schedule import Schedule

Traffic = halo.Traffic[halo.Parts]
Planner = Callable[[Traffic, int, Sequence[Buffer]], tuple[Schedule, str]]


def exchange(
    ready: object, traffic: Traffic, rank: int, fields: Sequence[Buffer]
) -> tuple[Schedule, str]:
    """The schedule, and its options for the ranks to compare."""
    return halo.gather(traffic, rank, len(fields), bool(ready)), f"ready={bool(ready)}"


def reduction(
    op: object, traffic: Traffic, rank: int, fields: Sequence[Buffer]
) -> tuple[Schedule, str]:
    if (name := reductions.op_name(op)) == "avg":
        raise UsageError("op cannot be 'avg' in a halo reduction; sum, and then divide")
    folded = {}
    for index, field in enumerate(one.as_numbers() for one in fields):
        reductions.core_terms(name, field.element)
        is_complex = field.element.startswith("complex")
        if (
            field.is_swapped
            or field.element in reductions.HALVES
            or (is_complex and name == "prod")
        ):
            folded[index] = 1
        elif (is_complex or field.element.startswith("float")) and name in ("sum", "prod"):
            # With two contributions there is a partial result, which could overflow. The host's
            # sums recover from that by themselves.
            if name == "prod" or field.place != gpu.HOST:
                folded[index] = 2
    return halo.scatter(traffic, rank, len(fields), name, folded), f"op={name!r}"
