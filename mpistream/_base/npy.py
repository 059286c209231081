"""The header of a .npy file."""

import math
import sys
import tokenize
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from mpistream._base import files
from mpistream._base.errors import UsageError

_LONGEST_HEADER = 1 << 16  # the most that `encode` writes
# Python's parser gives the last two for a header that is nested too deeply.
_BAD_HEADER = (
    *(ValueError, TypeError, IndexError, SyntaxError, tokenize.TokenError),
    *(MemoryError, RecursionError),
)


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    offset: int  # of the first element

    @property
    def file_bytes(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize


def encode(shape: tuple[int, ...], dtype: np.dtype[Any], file: BinaryIO) -> Header:
    descr = npy.dtype_to_descr(dtype)
    if npy.descr_to_dtype(descr) != dtype:
        raise UsageError(f"a .npy file cannot hold {dtype}; save a view of it as integers")
    try:
        npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    except ValueError:
        raise UsageError(
            "u's dtype has too many fields for a .npy header, or a name that is not Latin-1"
        ) from None
    return Header(shape, False, dtype, file.tell())


def read(path: Path) -> Header:
    """Raises unless the file is a whole .npy file."""
    with files.opened(path, sys.maxsize) as file:
        try:
            if (version := npy.read_magic(file)) not in ((1, 0), (2, 0), (3, 0)):
                raise ValueError(f"its version is {version[0]}.{version[1]}")
            parse = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
            fields = parse(file, max_header_size=_LONGEST_HEADER)
        except _BAD_HEADER as cause:
            raise UsageError(f"{path} is not a .npy file, or is cut off: {cause}") from None
        header, size = Header(*fields, file.tell()), path.stat().st_size
    if header.dtype.hasobject:
        raise UsageError(f"{path} holds Python objects, not numbers")
    if size < header.file_bytes:
        raise UsageError(f"{path} is cut off: it has {size} of its {header.file_bytes} bytes")
    return header
