"""The schedule format: what one rank sends, receives, copies and reduces, in rounds.

A round begins when the one before it has ended. Its steps are independent, except that its
reductions run in the order given. The n-th send to a peer with some tag pairs with that peer's n-th
receive from this rank with that tag.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import numpy.typing as npt

Box = tuple[slice, ...]


class Mode(Enum):
    """What makes it safe for a message to leave."""

    # The receiver says that its receive has started.
    STANDARD = auto()
    # The user promises that the receiver is done with the last message. Only the send says so.
    READY = auto()
    # The same round receives from that peer, so the sender is never more than one start ahead, and
    # two private buffers are enough. Both ends say so.
    ALTERNATING = auto()


@dataclass(frozen=True, eq=False)
class Rows:
    """Indices along the first axis."""

    indices: npt.NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True)
class Region:
    """Part of a buffer, by index and so whatever its layout. Later axes are taken whole."""

    buffer: int
    box: Box | Rows = ()


@dataclass(frozen=True)
class _Message:
    peer: int
    regions: tuple[Region, ...]  # travel one after another, each in C index order
    mode: Mode = Mode.STANDARD
    tag: int = 0


class Send(_Message):
    pass


class Recv(_Message):
    pass


@dataclass(frozen=True)
class Copy:
    target: Region
    source: Region


@dataclass(frozen=True)
class Reduce:
    """target = op(target, source), element by element. The target lists no row twice."""

    target: Region
    source: Region
    op: str


@dataclass(frozen=True)
class Fold:
    """The same with all of the target's sources at once, so that 16-bit floats round only once."""

    target: Region
    sources: tuple[Region, ...]
    op: str


Step = Send | Recv | Copy | Reduce | Fold


@dataclass(frozen=True)
class Schedule:
    rounds: tuple[tuple[Step, ...], ...] = ()
    # Private buffers, numbered after the user's, each with the shape and dtype of a region.
    scratch: tuple[Region, ...] = ()
