"""A reduction's op, and the form of its partial results. native/base/element_table.hpp has the
types and the ops."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

from mpistream._arrays.buffers import Buffer
from mpistream._base.arguments import one_of
from mpistream._base.native import c_string, check, ffi, lib, text_of

_OPS = text_of(lib.ms_op_names()).split()


def op_name(op: object, more: Iterable[str] = ()) -> str:
    """Takes a string, or one of mpi4py's ops. `more` names other ops that the caller allows."""
    names = [*_OPS, *more]
    mpi = None if type(op) is str else sys.modules.get("mpi4py.MPI")
    if mpi and isinstance(op, mpi.Op):
        known = (name for name in names if op == getattr(mpi, name.upper(), None))
        op = next(known, "another MPI.Op")
    return one_of("op", op, names)


@dataclass(frozen=True)
class Reduction:
    """How a collective reduces. native/base/fold.hpp explains the fields."""

    op: str
    element: str
    divisor: int = 0
    widening: int = 1  # the size of a partial result, in elements
    headroom: int = 0

    @staticmethod
    def of(op: str, buffer: Buffer, terms: int) -> "Reduction":
        """Raises if the op is not defined on the buffer's dtype."""
        return _reduction(op, buffer.element, buffer.itemsize, terms)

    def with_wide_total(self) -> "Reduction":
        """Adds headroom for a schedule that also holds the complete sum as a partial result."""
        return replace(self, headroom=self.headroom + (self.headroom > 0))

    def is_wide(self, ranks: int) -> bool:
        """Whether partial results need a format of their own. Two ranks' sum has no partials."""
        return self.widening > 1 or (self.headroom > 0 and ranks > 2)


@lru_cache(maxsize=256)
def _reduction(op: str, element: str, itemsize: int, terms: int) -> Reduction:
    names = {"op": c_string(op), "element": c_string(element)}
    check(lib.ms_schedule_plan_partials(plan := ffi.new("ms_schedule*", names), terms))
    return Reduction(op, element, plan.divisor, plan.wide_itemsize // itemsize, plan.headroom)
