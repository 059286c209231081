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
    npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return Header(shape, False, dtype, file.tell())


def read(path: Path) -> Header:
    """Raises unless the file is a whole .npy file."""
    with files.opened(path, sys.maxsize) as file:
        try:
            is_first = npy.read_magic(file) == (1, 0)
            fields = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as cause:
            raise UsageError(f"{path} is not a .npy file, or is cut off: {cause}") from None
        header, size = Header(*fields, file.tell()), path.stat().st_size
    if header.dtype.hasobject:
        raise UsageError(f"{path} holds Python objects, not numbers")
    if size < header.file_bytes:
        raise UsageError(f"{path} is cut off: it has {size} of its {header.file_bytes} bytes")
    return header
