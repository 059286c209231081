"""Moves a field's owned cells between two decompositions of one grid."""

import itertools
import math
from collections.abc import Iterator

from mpistream.patterns.decomposition import Axis, Decomposition
from mpistream.patterns.regions import Box, Region, Scratch
from mpistream.patterns.steps import Flag, Kind, RegionWriter, StepTable

# Messages to more peers than this go through pipes, which share the NIC's counters.
_MOST_CHANNELS = 16


def _overlaps(ours: Axis, coord: int, theirs: Axis) -> list[tuple[int, slice]]:
    """Returns their blocks that share cells with ours, and those cells within our block."""
    own = ours.owned(coord)
    parts = ((block, theirs.owned(block)) for block in theirs.meeting(own.start, own.stop))
    clipped = (
        (block, max(part.start, own.start) - own.start, min(part.stop, own.stop) - own.start)
        for block, part in parts
    )
    return [(block, slice(start, stop)) for block, start, stop in clipped if start < stop]


def _boxes(ours: Decomposition, rank: int, theirs: Decomposition) -> Iterator[tuple[int, Box]]:
    for parts in itertools.product(*map(_overlaps, ours.axes, ours.coords(rank), theirs.axes)):
        coords, box = zip(*parts, strict=True)
        yield theirs.rank(coords), box


def _most_peers(ours: Decomposition, theirs: Decomposition) -> int:
    return math.prod(
        max(len(other.meeting(*ends)) for ends in itertools.pairwise(axis.cuts))
        for axis, other in zip(ours.axes, theirs.axes, strict=True)
    )


def schedule(source: Decomposition, target: Decomposition, rank: int, stages: bool) -> StepTable:
    """Array 0 is this rank's block of the source, and array 1 that of the target, without ghosts.

    With `stages`, the source is first copied, since the two share memory.
    """
    writer, origin, scratch = RegionWriter(), Region(0), []
    if stages:
        shape = tuple(part.stop - part.start for part in source.owned(rank))
        whole = tuple(slice(0, extent) for extent in shape)
        origin, scratch = Region(2, whole, shape), [Scratch(0, len(shape), math.prod(shape))]
        writer.copy(0, origin, Region(0, whole))
    sent = {peer: origin._replace(box=box) for peer, box in _boxes(source, rank, target)}
    received = {peer: Region(1, box) for peer, box in _boxes(target, rank, source)}
    if rank in sent:
        writer.copy(1, received.pop(rank), sent.pop(rank))
    is_piped = max(_most_peers(source, target), _most_peers(target, source)) > _MOST_CHANNELS
    # Each rank begins with the peer after it, so that they do not all pick the same one at once.
    for peer in sorted(sent, key=lambda peer: (peer < rank, peer)):
        writer.message(1, Kind.SEND, peer, [sent[peer]], Flag.PIPED * is_piped)
    for peer in sorted(received, key=lambda peer: (peer > rank, -peer)):
        writer.message(1, Kind.RECV, peer, [received[peer]], Flag.PIPED * is_piped)
    return writer.finish(scratch)
