"""The ranks that take part in a phase, and the part of the vector that belongs to each."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mpistream.patterns.collectives.call import Call
from mpistream.patterns.collectives.table import PIPED, STRIPED, Ints, Route, Table
from mpistream.patterns.topology import Indices, Topology

FEW = 4  # more messages than this to one peer share a pipe


class Shares(NamedTuple):
    """The segments of the vector that each member of a group owns, with a row for each member."""

    starts: Indices
    counts: Indices

    @classmethod
    def cut(cls, start: int, length: int, members: int) -> "Shares":
        each, remainder = divmod(length, members)
        counts = np.full((members, 1), each)
        counts[:remainder] += 1
        return cls(start + packed(counts), counts)

    @classmethod
    def of_ranks(cls, call: Call, size: int) -> "Shares":
        if call.counts is None:
            return cls.cut(0, call.length, size)
        counts = np.array(call.counts, np.int64)[:, None]
        return cls(packed(counts), counts)

    def chunk(self, index: int, chunks: int) -> "Shares":
        """Cuts every segment into `chunks` parts, and returns part `index` of each."""
        if chunks == 1:
            return self
        begin, end = self.counts * index // chunks, self.counts * (index + 1) // chunks
        return Shares(self.starts + begin, end - begin)

    def dealt(self, members: int) -> "Shares":
        """Deals the rows round-robin to fewer members, each of which gets more segments."""
        if members == len(self.starts):
            return self
        padding = np.zeros((-len(self.starts) % members, self.starts.shape[1]), np.int64)
        hands = (np.vstack((a, padding)).reshape(-1, members, a.shape[1]) for a in self)
        return Shares(*(a.swapaxes(0, 1).reshape(members, -1) for a in hands))


def packed(counts: Indices) -> Indices:
    """Returns the offsets at which segments of these lengths lie end to end."""
    ends: Indices = counts.cumsum().reshape(counts.shape)
    return ends - counts


class Group(NamedTuple):
    ranks: Indices
    me: int  # this rank's index among them
    rail: int = 0  # keeps apart the tags of groups that share ranks
    is_reused: bool = False  # whether several chunks in turn cross the network in this group

    def retagged(self) -> "Group":
        """Returns the group with other tags, for a second phase whose rounds overlap the first."""
        return self._replace(rail=self.rail + 1)

    def route(
        self, table: Table, member: Ints, elements: Ints, *, is_staged: bool, is_many: bool = False
    ) -> Route:
        """Chooses a channel. Both ends must pass the same arguments, so `elements` is nominal.

        `is_staged` marks a folded or multi-row message, which a network stages whole unless piped.
        """
        peer = self.ranks[member]
        is_piped = is_many or self.is_reused
        if not (is_piped or is_staged):
            return Route(peer, 3 * self.rail)
        node_of, call = table.topology.node_of, table.call
        is_striped = elements * call.itemsize >= call.stripe_bytes
        if is_striped is not False:  # it is usually False, which skips the array work
            is_striped = is_striped & (node_of[peer] != node_of[table.rank])
        pipes = is_striped * 1 + (is_striped | is_piped)  # each sort of channel has its own tag
        return Route(peer, 3 * self.rail + pipes, (pipes > 0) * PIPED | is_striped * STRIPED)


class Rails:
    """A rail here is a group with one rank from every node. There is one for each rank of the
    largest node, so that every NIC works. The ranks of a smaller node drive several rails each."""

    def __init__(self, topology: Topology, root: int) -> None:
        # The root's node comes first, and the root first on it.
        node = (topology.node_of - topology.node_of[root]) % topology.nodes
        self.ranks: Indices = np.lexsort((np.arange(topology.size) != root, node))
        self.position: Indices = self.ranks.argsort()
        self.node_sizes: Indices = np.bincount(node)
        self.count = int(self.node_sizes.max())
        self.node_of, self._firsts = node, packed(self.node_sizes)

    def everybody(self, rank: int) -> Group:
        """Returns all ranks, node by node, so that a ring or a chain enters each node once."""
        return Group(self.ranks, int(self.position[rank]))

    def node(self, rank: int) -> Group:
        first, size = self._firsts[self.node_of[rank]], self.node_sizes[self.node_of[rank]]
        return Group(self.ranks[first : first + size], int(self.position[rank] - first))

    def drivers(self, rail: Ints) -> Indices:
        return self.ranks[self._firsts + rail % self.node_sizes]

    def of_rank(self, rank: int, is_reused: bool = False) -> list[Group]:
        node = self.node(rank)
        return [
            Group(self.drivers(rail), int(self.node_of[rank]), rail, is_reused)
            for rail in range(node.me, self.count, len(node.ranks))
        ]


@lru_cache(maxsize=8)
def rails_of(topology: Topology, root: int = 0) -> Rails:
    return Rails(topology, root)
