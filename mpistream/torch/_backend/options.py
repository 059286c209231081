"""The `pg_options` of a group."""

from dataclasses import dataclass

from mpistream._base.errors import UsageError
from mpistream._runtime.sharing import checked_fields
from mpistream.compression import Compressor


@dataclass(frozen=True)
class GroupOptions:
    """For `pg_options=` of `init_process_group` and `new_group`, with the "mpistream" back end.

    `compressor` applies to the group's sums and averages of floats by `all_reduce`. `priority` is
    as for a `Comm`, and by default is that of the `Comm` that `init_process_group` was given.
    """

    compressor: Compressor | None = None
    priority: str | None = None

    def __post_init__(self) -> None:
        if self.priority is not None:
            checked_fields(self.priority, None)
        if not isinstance(self.compressor, Compressor | None):
            raise UsageError(
                "compressor must be None or such as ms.compression.Int8(error_feedback=False), "
                f"not {self.compressor!r}"
            )
        if self.compressor is not None and self.compressor.error_feedback:
            raise UsageError(
                "a group cannot tell which all-reduce a residual belongs to; give the compressor "
                "error_feedback=False, or give it to the DDP hook, which knows its buckets"
            )
