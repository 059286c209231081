"""Compressors for `comm.allreduce_init(..., compressor=)`, which trade accuracy for bytes."""

from dataclasses import dataclass, field
from numbers import Real

from mpistream._base.errors import UsageError

__all__ = ["BFloat16", "Compressor", "Float16", "Int8", "OneBit", "TopK"]


@dataclass(frozen=True)
class Compressor:
    """The base of the five below. It is a value, so any number of requests may share one.

    With `error_feedback`, what a start leaves out is kept in `request.residual`, and is added to
    the next start's input.
    """

    error_feedback: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.error_feedback, bool):
            raise UsageError(f"error_feedback must be True or False, not {self.error_feedback!r}")


@dataclass(frozen=True)
class Float16(Compressor):
    """Sends IEEE half precision. A block of 512 that would overflow it is scaled down."""


@dataclass(frozen=True)
class BFloat16(Compressor):
    """Sends the upper half of a float32, rounded: all of its range, and 8 significant bits."""


@dataclass(frozen=True)
class Int8(Compressor):
    """Sends a byte for each element, and a scale for each block of 512."""


@dataclass(frozen=True)
class OneBit(Compressor):
    """Sends each element's sign, and the mean of either sign for each block of 512."""


@dataclass(frozen=True)
class TopK(Compressor):
    """Sends this `fraction` of the elements: those of the largest magnitude."""

    fraction: float

    def __post_init__(self) -> None:
        super().__post_init__()
        given: object = self.fraction
        if isinstance(given, bool) or not isinstance(given, Real) or not 0 < self.fraction <= 1:
            raise UsageError(f"fraction must be a number above 0 and at most 1, not {given!r}")
        object.__setattr__(self, "fraction", float(given))

    def __repr__(self) -> str:
        return f"TopK({self.fraction}, error_feedback={self.error_feedback})"
