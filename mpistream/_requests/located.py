"""The ops "minloc" and "maxloc", on a structured dtype of a value and an index.

Each pair is copied into 16 bytes (native/base/located.hpp), so a few kinds serve all such dtypes.
"""

import sys
from typing import Any

import numpy as np

from mpistream._arrays import adapters
from mpistream._arrays.buffers import Buffer, element_name
from mpistream._arrays.scratch import scratch_like
from mpistream._base.errors import UsageError
from mpistream._requests.operands import Operands, is_same_view

OPS = {"minloc": "min", "maxloc": "max"}
_WORD = 8


def _fields(array: Any, op: str) -> list[tuple[np.dtype[Any], int]]:
    """Returns the value's and the index's dtype and offset."""
    dtype = getattr(adapters.unwrapped(array, "the buffer"), "dtype", None)
    fields = [dtype.fields[name][:2] for name in getattr(dtype, "names", None) or ()]  # type: ignore[union-attr]
    if len(fields) == 2:
        (value, _), (index, _) = fields
        is_number = value.kind in "iu" or value.name in ("float32", "float64")
        if is_number and index.kind in "iu" and np.can_cast(index, np.int64):
            return fields
    raise UsageError(
        f"op={op!r} is not defined on {dtype}: use a structured dtype of a value (an integer, "
        "float32 or float64) and then an index (an integer that fits int64)"
    )


class Staging:
    """`source` and `target` stand in for the user's buffers."""

    def __init__(self, op: str, array: Any, source: Buffer, target: Buffer) -> None:
        """`array` is the one that `source` describes."""
        self._fields = _fields(array, op)
        self._given, self._wanted = source, target
        self.source = self._room_for(source)
        self.target = self.source if is_same_view(source, target) else self._room_for(target)

    def surround(self, operands: Operands) -> None:
        """Adds the copies into the stand-ins and out of them."""
        operands.before += self._pairs(self.source, self._given)
        operands.after += [pair[::-1] for pair in self._pairs(self.target, self._wanted)]

    def _room_for(self, buffer: Buffer) -> Buffer:
        value = self._fields[0][0]
        kind = value.name if value.kind == "f" else f"{'u' * (value.kind == 'u')}int64"
        return scratch_like(buffer._replace(itemsize=2 * _WORD, element=f"located {kind}"))

    def _pairs(self, room: Buffer, buffer: Buffer) -> list[tuple[Buffer, Buffer]]:
        pairs = []
        for word, (dtype, offset) in enumerate(self._fields):
            # A short signed integer goes in the high bytes, which keeps its sign and its order.
            is_last = dtype.kind != "f" and (dtype.kind == "i") == (sys.byteorder == "little")
            at = _WORD * word + (_WORD - dtype.itemsize) * is_last
            ours = room._replace(address=room.address + at, element=dtype.name)
            theirs = buffer._replace(address=buffer.address + offset, element=element_name(dtype))
            size = dtype.itemsize
            pairs.append((ours._replace(itemsize=size), theirs._replace(itemsize=size)))
        return pairs if buffer.length else []
