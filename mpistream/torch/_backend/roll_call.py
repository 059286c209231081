"""Has the ranks compare the names of their calls, with one small all-reduce on the host.

Calls of one size class share a request, so its match cannot show that their lengths are equal.
"""

import struct
from collections.abc import Hashable, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import TypeAlias

import numpy as np

from mpistream._api.comm import Comm
from mpistream._api.matching import match
from mpistream._api.queue import Queue

# A template and its arguments, such as ("a broadcast of {} x {}", 10, torch.int8).
Name: TypeAlias = tuple[Hashable, ...]

_WORDS = struct.Struct("4q")  # The digest, its negative, and two numbers whose maximum is wanted.
_FAILED = 1 << 62


def text_of(name: Name) -> str:
    return str(name[0]).format(*name[1:])


@lru_cache(maxsize=4096)
def _digest(name: Name) -> int:
    return int.from_bytes(blake2b(text_of(name).encode(), digest_size=7).digest())


class RollCall:
    """The constructor is collective."""

    def __init__(self, comm: Comm) -> None:
        self._context = comm._open_context()
        self._words = np.zeros(4, np.int64)
        self._request = comm.allreduce_init(self._words, self._words, "max")
        match(self._request)

    def is_unanimous(
        self, queue: Queue, name: Name | None, most: list[int], timeout: float | None = None
    ) -> bool:
        """Replaces up to two numbers in `most` by their maxima. A failed rank has no name."""
        words = (_FAILED, _FAILED) if name is None else (digest := _digest(name), -digest)
        numbers: Sequence[int] = (*most, 0, 0)[:2]
        _WORDS.pack_into(self._words.data, 0, *words, *numbers)
        queue.enqueue(self._request)
        queue.synchronize() if timeout is None else queue.synchronize(timeout)
        highest, negative_lowest, *numbers = _WORDS.unpack(self._words.data)
        most[:] = numbers[: len(most)]
        return bool(highest == -negative_lowest)

    def explain(self, answer: Name | Exception) -> None:
        """Collective, after a roll call that was not unanimous. Raises on every rank."""
        with self._context.agreeing("a collective of torch.distributed") as state:
            if isinstance(answer, Exception):
                raise answer
            state(text_of(answer))
