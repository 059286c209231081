"""Torch programs catch RuntimeError or DistError, so the back end's errors are those too."""

from functools import cache
from typing import Any

import torch.distributed as dist

from mpistream._base.errors import Error


@cache
def _with_torchs_base(kind: Any) -> Any:
    if issubclass(kind, dist.DistBackendError):
        return kind
    return type(kind.__name__, (kind, dist.DistBackendError), {"__module__": kind.__module__})


def for_torch(error: BaseException) -> BaseException:
    """Returns a new exception for one of ours, and any other as it is."""
    kind: Any = type(error)
    return _with_torchs_base(kind)(*error.args) if isinstance(error, Error) else error
