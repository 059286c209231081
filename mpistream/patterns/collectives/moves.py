"""Three ways for the n members of a group to pass their shares round, until all have all.

Each is written as an all-gather. Run backwards, with every message turned round and added to what
its receiver has, it is a reduce-scatter. All of them move n - 1 shares, the least possible.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from mpistream.patterns.collectives.table import Ints
from mpistream.patterns.topology import Indices


class Moves(NamedTuple):
    """One member's part, with a row for each share that it gains."""

    shape: Literal["ring", "doubling", "direct"]
    stages: int
    sent: Indices  # the share that leaves,
    received: Indices  # and the one that arrives
    # These are columns, so that they spread over the segments of a share.
    stage: Indices
    to: Ints
    origin: Ints
    width: Ints = 1  # shares in the message


def ring(n: int, me: int) -> Moves:
    """Pass on to the right what last came from the left."""
    k = np.arange(n - 1)
    sent, received = (me - k) % n, (me - k - 1) % n
    return Moves("ring", n - 1, sent, received, k[:, None], (me + 1) % n, (me - 1) % n)


def direct(n: int, me: int) -> Moves:
    """Give my share to each other member, shifted so that no two pick the same one at once."""
    k = np.arange(n - 1)
    to, origin = (me + k + 1) % n, (me - k - 1) % n
    return Moves(
        "direct", n - 1, np.full(n - 1, me), origin, k[:, None], to[:, None], origin[:, None]
    )


def doubling(n: int, me: int) -> Moves:
    """Double what I hold in each of ceil(log2 n) stages.

    With a power of two, partners swap aligned runs. Otherwise I hold the run that begins with my
    own share, wrapping round, and extend it from the member whose run begins where mine ends.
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
    """Rounded up."""
    return (n - 1).bit_length()


@lru_cache(maxsize=8)
def _doublings(n: int) -> tuple[Indices, Indices, Indices, Indices]:
    """For each share gained: its stage, the shares held before it, the shares gained in it, and its
    position among those."""
    held = np.array([-(-n >> halvings) for halvings in range(log2(n), -1, -1)])
    gained = np.arange(1, n)[:, None]
    stage = held.searchsorted(gained, side="right") - 1
    return stage, held[stage], np.diff(held)[stage], gained - held[stage]
