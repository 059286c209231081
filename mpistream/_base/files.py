"""What the readers and writers of users' files have in common."""

import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mpistream._base.errors import UsageError
from mpistream._base.units import format_bytes

_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*")


@contextmanager
def opened(path: Path, limit: int) -> Iterator[io.BufferedReader]:
    """Opens a regular file of at most `limit` bytes. A failure to read it becomes a UsageError."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # A pipe could block for ever.
            raise UsageError(f"cannot read {path}: it is not a regular file")
        if status.st_size > limit:
            raise UsageError(f"{path} is larger than the limit of {format_bytes(limit)}")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def read_bytes(path: Path, limit: int) -> bytes:
    with opened(path, limit) as file:
        return file.read(limit)  # Files in /proc are longer than their size says.


def draft_for(path: Path, token: bytes) -> tuple[Path, Path]:
    """Returns the file that `path` names, and a name beside it for a draft of its successor."""
    target = Path(os.path.realpath(path))  # A symbolic link must stay a link.
    return target, target.with_name(f".mpistream-{token.hex()}.part")


def check_unquoted(name: str, value: object) -> None:
    """Raises ValueError if a value that should be a number is a number in quotes."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        raise ValueError(f'{name} is "{value.strip():.40}", but the number must not be quoted')
