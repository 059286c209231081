"""Reads a small file whole."""

import stat
from pathlib import Path

from mpistream._errors import UsageError


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # a pipe could block for ever
            raise UsageError(f"cannot read {path}: it is not a regular file")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise UsageError(f"{path} is larger than the limit of {limit >> 20} MiB")
    return data
