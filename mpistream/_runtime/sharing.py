"""How a Comm shares the network: its priority, and its congestion control."""

import math
from dataclasses import dataclass
from numbers import Real

from mpistream._base.errors import UsageError

_PRIORITIES = {"low": -1, "normal": 0, "high": 1}  # the values of ms_priority
_LARGEST_FACTOR = 8

NOT_ON_A_NIC = (
    "MLCC works in the proxy, and does not apply to transfers that the NIC triggers; "
    "use transport='proxy'"
)


@dataclass(frozen=True)
class MLCC:
    """Congestion control that slides jobs on a shared link apart, until they take turns.

    The proxy's window is scaled by `slope` x (the share of this iteration's bytes that has been
    acknowledged) + `intercept`. It does not apply to transfers that the NIC triggers.
    """

    slope: float = 1.75
    intercept: float = 0.25

    def __post_init__(self) -> None:
        for name in ("slope", "intercept"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not math.isfinite(value):
                raise UsageError(f"MLCC's {name} must be a finite number, not {value!r}")
            object.__setattr__(self, name, float(value))
        if self.slope < 0:
            raise UsageError(
                f"MLCC's slope must be 0 or more, not {self.slope:g}: "
                "a falling window locks jobs together"
            )
        if self.intercept <= 0:
            raise UsageError(f"MLCC's intercept must be above 0, not {self.intercept:g}")
        if self.slope + self.intercept > _LARGEST_FACTOR:
            raise UsageError(
                f"MLCC's slope and intercept may add up to {_LARGEST_FACTOR} at most, "
                f"not {self.slope + self.intercept:g}"
            )


def checked_fields(priority: object, mlcc: object) -> tuple[int, float, float]:
    """Checks these two arguments of a Comm, and returns the fields of an ms_sharing."""
    if not isinstance(priority, str) or priority not in _PRIORITIES:
        raise UsageError(f"priority must be 'low', 'normal' or 'high', not {priority!r}")
    if mlcc is None:
        return _PRIORITIES[priority], 0.0, 0.0
    if not isinstance(mlcc, MLCC):
        raise UsageError(f"congestion_control must be None or an mpistream.MLCC(), not {mlcc!r}")
    return _PRIORITIES[priority], mlcc.slope, mlcc.intercept
