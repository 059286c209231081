"""Checks of plain arguments, with messages that name them."""

import hashlib
import math
import operator
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

from mpistream._base.errors import UsageError


def integer(name: str, value: Any, least: int | None = None, most: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise UsageError(f"{name} must be an integer, not {value!r}") from None
    if least is not None and most is not None and not least <= number <= most:
        raise UsageError(f"{name} {number} is out of range: it must be from {least} to {most}")
    if least is not None and number < least:
        raise UsageError(f"{name} must be at least {least}, not {number}")
    return number


def integers(name: str, value: Any, least: int) -> tuple[int, ...]:
    """Accepts one integer or a sequence of them."""
    is_sequence = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    return tuple(integer(name, item, least) for item in (value if is_sequence else [value]))


def one_of(name: str, value: object, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def seconds(name: str, value: Any) -> float:
    if not isinstance(value, Real) or math.isnan(value) or value < 0:
        raise UsageError(f"{name} must be a number of seconds, zero or more, not {value!r}")
    return float(value)


def abridged(value: object, longest: int = 60) -> str:
    """Returns a short text that still differs if the values do, for ranks to compare."""
    if len(text := str(value)) <= longest:
        return text
    return f"{text[:longest]}... #{hashlib.sha256(text.encode()).hexdigest()[:16]}"
