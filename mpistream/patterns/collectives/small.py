"""The collectives that are bound by latency: the barrier, and the all-reduce of a small vector.

With two levels, only one leader on each node communicates across the network.
"""

import numpy as np

from mpistream.patterns.collectives.call import Call
from mpistream.patterns.collectives.groups import Group, rails_of
from mpistream.patterns.collectives.moves import log2
from mpistream.patterns.collectives.table import (
    FINAL,
    NOWHERE,
    OUTPUT,
    WIDE_WIRE,
    Place,
    Route,
    Table,
)

_FREE_SCRATCH = 4096  # bytes that any collective may reserve, however short its vector


def suits(call: Call, size: int) -> bool:
    partials = (1 if size <= 3 else 2) * (call.widening if call.is_wide else 1) * call.nbytes
    fits = size == 2 or partials <= max(2 * call.nbytes, _FREE_SCRATCH)
    most = call.small_bytes * (4 if size == 2 else 1)  # A pair sends no more bytes this way.
    return call.collective == "allreduce" and call.nbytes <= most and fits


def _levels(table: Table, has_two_levels: bool) -> tuple[Group, Group]:
    """Returns this rank's node and the group of leaders. With one level, each rank is a node."""
    if not has_two_levels:
        return Group(np.array([table.rank]), 0), Group(np.arange(table.topology.size), table.rank)
    rails = rails_of(table.topology)
    return rails.node(table.rank), Group(rails.drivers(0), int(rails.node_of[table.rank]))


def barrier(table: Table, has_two_levels: bool) -> None:
    """A dissemination barrier: after round k, each leader has heard from 2 ** k leaders."""
    node, leaders = _levels(table, has_two_levels)
    k = np.arange(log2(len(leaders.ranks)))
    if node.me:
        table.send(0, Route(node.ranks[0]), 0, NOWHERE)
        table.recv(len(k) + 1, Route(node.ranks[0]), 0, NOWHERE)
        return
    table.send(k + 1, Route(leaders.ranks.take(leaders.me + (1 << k), mode="wrap")), 0, NOWHERE)
    table.recv(k + 1, Route(leaders.ranks.take(leaders.me - (1 << k), mode="wrap")), 0, NOWHERE)
    if len(node.ranks) > 1:
        table.recv(0, Route(node.ranks[1:]), 0, NOWHERE)
        table.send(len(k) + 1, Route(node.ranks[1:]), 0, NOWHERE)


class RunningSum:
    """This rank's running sum. It uses two slots in turn, as a round both sends and updates it."""

    def __init__(self, table: Table) -> None:
        self.table, self.length = table, table.call.length
        self.place = Place(table.input)
        self._slots: list[Place] = []

    def send(self, when: int, peer: int) -> None:
        self.table.send(when, Route(peer), self.length, self.place)

    def add(self, when: int, peer: int, is_partial: bool, is_last: bool = False) -> None:
        table, so_far = self.table, self.place
        if is_last and so_far.buffer == OUTPUT:  # OUTPUT is being sent in this round
            self.place = table.reserve(self.length, is_partial=False)
            table.copy(when + 1, self.length, Place(OUTPUT), self.place)
        elif is_last:
            self.place = Place(OUTPUT)
        else:
            self.place = self._slots.pop(0) if len(self._slots) == 2 else table.reserve(self.length)
            self._slots.append(self.place)
        flags = is_last * FINAL | (is_partial and table.call.is_wide) * WIDE_WIRE
        table.recv(when, Route(peer), self.length, self.place, so_far, flags)


def allreduce(table: Table, has_two_levels: bool) -> None:
    """Uses recursive doubling among a power of two of the leaders. The other leaders send in their
    sums and get the result back. Partners add the same two values, so all get the same bits."""
    node, leaders = _levels(table, has_two_levels)
    rails, total, length = rails_of(table.topology), RunningSum(table), table.call.length
    levels, me = len(leaders.ranks).bit_length() - 1, leaders.me
    core, first = 1 << levels, log2(rails.count) + 1
    last = first + levels + 2  # a round is left for the copy of an in-place result

    for level in range(log2(len(node.ranks))):  # up a binomial tree to the leader
        other = node.me ^ (1 << level)
        if other < node.me:
            total.send(level, node.ranks[other])
            table.recv(last, Route(node.ranks[0]), length, Place(OUTPUT))
            return
        if other < len(node.ranks):
            total.add(level, node.ranks[other], level > 0 and other + 1 < len(node.ranks))

    def has_added(leader: int) -> bool:
        has_followers = has_two_levels and bool(rails.node_sizes[leader] > 1)
        return has_followers or leader + core < len(leaders.ranks)

    if me >= core:
        total.send(first - 1, leaders.ranks[me - core])
        table.recv(last - 1, Route(leaders.ranks[me - core]), length, Place(OUTPUT))
    else:
        if me + core < len(leaders.ranks):
            total.add(first - 1, leaders.ranks[me + core], has_added(me + core))
            table.send(last - 1, Route(leaders.ranks[me + core]), length, Place(OUTPUT))
        for level in range(levels):
            other, is_last = me ^ (1 << level), level == levels - 1
            total.send(first + level, leaders.ranks[other])
            total.add(first + level, leaders.ranks[other], level > 0 or has_added(other), is_last)
    if len(node.ranks) > 1:
        table.send(last, Route(node.ranks[1:]), length, Place(OUTPUT))
