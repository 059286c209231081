"""Three patterns in which the n members of a group exchange shares until each has them all.

Each is written as an all-gather. Run backwards, with every message reversed and added to what its
receiver has, it is a reduce-scatter. Each member receives n - 1 shares, the least possible.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from mpistream.patterns.collectives.table import Ints
from mpistream.patterns.topology import Indices


class Moves(NamedTuple):
    """One member's part in a pattern, with a row for each share that it receives."""

    shape: Literal["ring", "doubling", "direct"]
    stages: int
    sent: Indices  # the index of the share that leaves
    received: Indices  # the index of the share that arrives
    # These are column vectors, so that NumPy broadcasts them over the segments of a share.
    stage: Indices
    to: Ints
    origin: Ints
    width: Ints = 1  # shares in the message


def ring(n: int, me: int) -> Moves:
    """Each member passes to the right the share that last came from the left."""
    k = np.arange(n - 1)
    sent, received = (me - k) % n, (me - k - 1) % n
    return Moves("ring", n - 1, sent, received, k[:, None], (me + 1) % n, (me - 1) % n)


def direct(n: int, me: int) -> Moves:
    """Each member sends its share to every other, rotated so that no two pick one peer at once."""
    k = np.arange(n - 1)
    to, origin = (me + k + 1) % n, (me - k - 1) % n
    return Moves(
        "direct", n - 1, np.full(n - 1, me), origin, k[:, None], to[:, None], origin[:, None]
    )


def doubling(n: int, me: int) -> Moves:
    """Each member doubles the shares that it holds, in each of ceil(log2 n) stages.

    If n is a power of two, partners swap aligned runs. Otherwise a member holds the cyclic run that
    begins with its own share, and extends it from the member whose run begins where that one ends.
    """
    stage, held, width, k = _doublings(n)
    if n & (n - 1):
        to, origin = (me - held) % n, (me + held) % n
        sent, received = (me + k) % n, (origin + k) % n
    else:
        to = origin = me ^ held
        sent, received = (me & -held) + k, (origin & -held) + k
    return Moves("doubling", log2(n), sent[:, 0], received[:, 0], stage, to, origin, width)


def between(n: int, me: int, is_ring: bool) -> Moves:
    return ring(n, me) if is_ring or n <= 3 else doubling(n, me)  # up to 3 a ring is as short


def log2(n: int) -> int:
    """Returns the base-2 logarithm, rounded up."""
    return (n - 1).bit_length()


@lru_cache(maxsize=8)
def _doublings(n: int) -> tuple[Indices, Indices, Indices, Indices]:
    """Returns four columns with a row for each share received: its stage, the shares held before
    that stage, the shares received in that stage, and its position among those."""
    held = np.array([-(-n >> halvings) for halvings in range(log2(n), -1, -1)])
    gained = np.arange(1, n)[:, None]
    stage = held.searchsorted(gained, side="right") - 1
    return stage, held[stage], np.diff(held)[stage], gained - held[stage]
