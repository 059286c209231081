"""Reduce, gather and scatter. The root is member 0 of a group that lists the ranks node by node."""

import numpy as np

from mpistream.patterns.collectives import moves, one_level, phases
from mpistream.patterns.collectives.groups import Group, Shares, packed, rails_of
from mpistream.patterns.collectives.small import RunningSum
from mpistream.patterns.collectives.table import INPUT, OUTPUT, Place, Route, Table

# A few ranks reach the root directly. Thousands cannot, as each channel takes counters on its NIC.
_RADIX = 16
_TAG = 3  # above those of a reduce-scatter's routes


def build(table: Table) -> None:
    call, size = table.call, table.topology.size
    group = rails_of(table.topology, call.root).everybody(table.rank)
    if call.collective != "reduce":
        shares = Shares(*(part[group.ranks] for part in Shares.of_ranks(call, size)))
        gathers = call.collective == "gather"
        if group.me == 0:
            own = table.own
            places = Place(OUTPUT, own.start * gathers), Place(INPUT, own.start * (not gathers))
            table.copy(0, own.stop - own.start, *places)
        _tree(table, 0, group, shares, Place(INPUT if gathers else OUTPUT), gathers)
    elif size == 1:
        one_level.alone(table)
    elif size == 2 or call.nbytes < call.chunk_bytes:
        _reduce_whole(table, group)
    else:
        _reduce_in_shares(table, group)


def _reduce_whole(table: Table, group: Group) -> None:
    """Sends the whole vector up a binomial tree."""
    total, size = RunningSum(table), len(group.ranks)
    levels = moves.log2(size)
    for level in range(levels):
        other = group.me ^ (1 << level)
        if other < group.me:
            total.send(level, group.ranks[other])
            return
        if other < size:
            is_partial = level > 0 and other + 1 < size
            total.add(level, group.ranks[other], is_partial, is_last=level == levels - 1)


def _reduce_in_shares(table: Table, group: Group) -> None:
    """Reduce-scatters and then gathers, so the root takes the vector twice, not log n times."""
    size = len(group.ranks)
    shares, way = Shares.cut(0, table.call.length, size), moves.between(size, group.me, False)
    own = Place(OUTPUT)
    if group.me > 0:
        own = table.reserve(int(shares.counts[group.me, 0]), is_partial=False)
    operand = Place(INPUT, shares.starts)
    phases.reduce(table, 0, group, way, shares, operand=operand, partial=None, result=own)
    _tree(table, way.stages, group, shares, own, gathers=True)


def _tree(
    table: Table, start: int, group: Group, shares: Shares, own: Place, gathers: bool
) -> None:
    """Moves the other members' shares up a tree to the root's vector, or down from it.

    A member's subtree is the run of members that begins with it. Its own share is at `own`.
    """
    size, me, counts = len(group.ranks), group.me, shares.counts[:, 0]
    strides = [_RADIX**level for level in range(moves.log2(size)) if _RADIX**level < size]
    width = next((stride for stride in strides if me % (stride * _RADIX)), size)
    below = np.arange(me + 1, min(me + width, size))
    if me == 0:
        held = Place(OUTPUT if gathers else INPUT, shares.starts[below, 0])
    else:
        room = table.reserve(int(counts[below].sum()), is_partial=False)
        held = Place(room.buffer, room.offset + packed(counts[below]))

    def when(stride: int) -> int:
        level = strides.index(stride)
        return start + (level if gathers else len(strides) - 1 - level)

    with_children, with_parent = (table.recv, table.send) if gathers else (table.send, table.recv)
    for stride in strides:
        distance = np.flatnonzero((below - me >= stride) & (below - me < stride * _RADIX)) + 1
        children = group.ranks[me + distance // stride * stride]
        place = phases.at(held, distance - 1)
        with_children(when(stride), Route(children, _TAG), counts[me + distance], place)
    if me > 0:
        subtree = Place(
            np.append(own.buffer, np.full(len(below), held.buffer)),
            np.append(own.offset, held.offset),
        )
        parent = Route(group.ranks[me - me % (width * _RADIX)], _TAG)
        with_parent(when(width), parent, counts[me : me + 1 + len(below)], subtree)
