"""The arguments of a collective, and the sizes at which its algorithm changes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal

WithAlgorithms = Literal["barrier", "bcast", "allgather", "reduce_scatter", "allreduce"]
Rooted = Literal["reduce", "gather", "scatter"]


@dataclass(frozen=True)
class Call:
    """Every field but `in_place` must be the same on all ranks."""

    collective: WithAlgorithms | Rooted
    length: int = 0  # of the whole vector, in elements
    itemsize: int = 1
    root: int = 0
    is_wide: bool = False  # partial results have their own format, and lie only in WIDE
    in_place: bool = False
    widening: int = 2  # with is_wide, the size of a partial result in elements
    counts: tuple[int, ...] | None = None  # the elements of each rank's block, if they are given

    small_bytes: int = 4 << 10  # up to here a vector travels whole, since only latency counts
    medium_bytes: int = 4 << 20  # up to here fewer rounds are worth another pass over scratch
    chunk_bytes: int = 512 << 10  # a pipeline cuts no message to less than this
    stripe_bytes: int = 1 << 20  # a staged network message of this size or more is striped

    @property
    def nbytes(self) -> int:
        return self.length * self.itemsize

    def block(self, size: int, rank: int) -> slice:
        if self.counts is None:
            return block(self.length, size, rank)
        return slice(self._edges[rank], self._edges[rank + 1])

    @cached_property
    def _edges(self) -> list[int]:
        return list(accumulate(self.counts or (), initial=0))


def block(length: int, size: int, rank: int) -> slice:
    """Returns a rank's part of a vector. The first blocks are longer, as in np.array_split."""
    each, remainder = divmod(length, size)
    start = rank * each + min(rank, remainder)
    return slice(start, start + each + (rank < remainder))
