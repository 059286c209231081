"""Which ops go with which dtypes, and what their partial results are kept in."""

import sys
from dataclasses import dataclass, replace

from mpistream._arrays.buffers import Buffer
from mpistream._base.arguments import one_of
from mpistream._base.errors import UsageError
from mpistream._base.native import check, ffi, lib

HALVES = ("float16", "bfloat16")
_FLOATS = (*HALVES, "float32", "float64")
_COMPLEX = ("complex64", "complex128")
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))

_NUMBERS, _BITS = (*_INTEGERS, *_FLOATS, *_COMPLEX), ("bool", *_INTEGERS)
# For each op: the dtypes that take it, and what it comes to on bool, as in NumPy.
_OPS = {
    "sum": (("bool", *_NUMBERS), "lor"),
    "prod": (("bool", *_NUMBERS), "land"),
    "min": ((*_BITS, *_FLOATS), "land"),
    "max": ((*_BITS, *_FLOATS), "lor"),
    "avg": (_NUMBERS, ""),
    **{f"{kind}{op}": (_BITS, f"l{op}") for kind in "lb" for op in ("and", "or", "xor")},
}


def op_name(op: object) -> str:
    """Of a string, or of one of mpi4py's ops."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and isinstance(op, mpi.Op):
        for name in _OPS:
            if op == getattr(mpi, name.upper(), None):
                return name
        op = "MPI.MINLOC, MPI.MAXLOC or an op of your own"
    return one_of("op", op, tuple(_OPS))


def core_terms(op: str, element: str) -> tuple[str, str]:
    """The core's op and element. Raises if the two do not go together."""
    if element not in ("bool", *_NUMBERS):
        raise UsageError(
            f"cannot reduce {element}: use bool, an integer type, a float of 16, 32 or 64 bits, "
            "complex64 or complex128"
        )
    elements, on_bool = _OPS[op]
    if element in _COMPLEX and op in ("min", "max"):
        raise UsageError(f"complex numbers have no minimum or maximum, so op cannot be {op!r}")
    if element not in elements:
        remedy = "an integer or a float type" if op == "avg" else "bool or an integer type"
        raise UsageError(f"op={op!r} is not defined on {element}: use {remedy}")
    return (on_bool, "uint8") if element == "bool" else ("sum" if op == "avg" else op, element)


@dataclass(frozen=True)
class Reduction:
    """A collective's arithmetic, in the terms of native/base/fold.hpp."""

    op: str
    element: str
    divisor: int = 0
    widening: int = 1  # a partial result's size over an element's
    headroom: int = 0

    @classmethod
    def of(cls, op: str, buffer: Buffer, ranks: int) -> "Reduction":
        core_op, element = core_terms(op, buffer.element)
        name = ffi.new("char[]", element.encode())
        flat = ffi.new(
            "ms_flat*", {"element": name, "op": getattr(lib, f"MS_OP_{core_op.upper()}")}
        )
        check(lib.ms_flat_plan_partials(flat, ranks, op == "avg"))
        widening = flat.wide_itemsize // buffer.itemsize
        return cls(core_op, element, flat.divisor, widening, flat.headroom)

    def with_wide_total(self) -> "Reduction":
        """For a schedule that holds even the whole sum as a partial result."""
        return replace(self, headroom=self.headroom + (self.headroom > 0))

    def is_wide(self, ranks: int) -> bool:
        """Whether partial results differ from elements. Two ranks' sum has none."""
        return self.widening > 1 or (self.headroom > 0 and ranks > 2)
