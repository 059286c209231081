"""What the readers of users' files have in common."""

import codecs
import re
import stat
from pathlib import Path

from mpistream._base.errors import UsageError

_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*")


def read_bytes(path: Path, limit: int) -> bytes:
    """A small file, whole."""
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


def encoding_of(start: bytes) -> str:
    """Of a text that begins with a byte order mark, or with an ASCII character."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return {0: "utf-16-be", 1: "utf-16-le"}.get(start[:2].find(0), "utf-8-sig")


def check_unquoted(name: str, value: object) -> None:
    """Of a value that should be a number. Raises ValueError."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        raise ValueError(f'{name} is "{value.strip():.40}", but the number must not be quoted')
