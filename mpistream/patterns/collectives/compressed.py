"""Compressed all-reduces: messages of bytes, with rounds of encoding and decoding between them.

The table's OUTPUT is the encoded vector, and its SCRATCH holds the encoded shares that arrive.

A dense codec runs a reduce-scatter and an all-gather. A rank adds the arrivals for a share to its
own part, and encodes the sum when it sends the share on, or at the end if it owns the share. So
each rank encodes each element once in every algorithm, and one residual holds all its errors.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from mpistream.patterns import collectives
from mpistream.patterns.collectives import moves, phases
from mpistream.patterns.collectives.call import Call
from mpistream.patterns.collectives.groups import Group, Shares, packed, rails_of
from mpistream.patterns.collectives.table import INPUT, NOWHERE, OUTPUT, Place, Table
from mpistream.patterns.steps import StepTable
from mpistream.patterns.topology import Topology

# These sizes are in elements, and must equal those in native/base/codec/tile.hpp.
BLOCK = 512
TILE = 2048


@dataclass(frozen=True)
class Coding:
    """One `ms_coding` step. "sums" is a float32 buffer of the node's sums for this rank's rail."""

    round: int
    elements: range
    reads: Literal["input", "sums"] | None = None
    arrivals: Place = NOWHERE
    arrival_bytes: int = 0
    arrival_count: int = 0
    encodes_at: int | None = None  # a byte offset in OUTPUT
    writes: Literal["output", "sums"] | None = None
    is_final: bool = False  # the sum is complete, so an average is divided here
    selection_pass: int = 0


class Compressed(NamedTuple):
    schedule: StepTable
    codings: list[Coding]  # in order of round; none shares a round with a message
    encoded_bytes: int
    sums: range = range(0)


def _levels(topology: Topology, rank: int, algorithm: str) -> list[tuple[Group, moves.Moves]]:
    rails, is_ring = rails_of(topology), algorithm.endswith("ring")
    node, everybody = rails.node(rank), rails.everybody(rank)
    if not algorithm.startswith("hierarchical") or (rails.node_sizes != rails.count).any():
        return [(everybody, moves.between(topology.size, everybody.me, is_ring))]
    (rail,) = rails.of_rank(rank)
    within = (node, moves.direct(rails.count, node.me))
    across = (rail, moves.between(topology.nodes, rail.me, is_ring))
    return [level for level in (within, across) if level[1].stages] or [within]


class _Dense:
    def __init__(self, length: int, block_bytes: int, topology: Topology, rank: int) -> None:
        self.length, self.block_bytes = length, block_bytes
        self.blocks = -(-length // BLOCK)
        self.table = Table(Call("allreduce", self.blocks * block_bytes), topology, rank)
        self.codings: list[Coding] = []
        self.round = 0

    def elements(self, start: int, count: int) -> range:
        """Returns the elements that are encoded in `count` bytes from `start`."""
        first, last = (at // self.block_bytes * BLOCK for at in (start, start + count))
        return range(self.length)[first:last]

    def reduce(
        self, group: Group, way: moves.Moves, shares: Shares, reads: Literal["input", "sums"]
    ) -> Coding:
        """Adds a reduce-scatter. Returns the step that sums our share, for the caller to add."""
        leaving, arriving = way.received, way.sent
        stage = way.stage * 0 if way.shape == "direct" else way.stages - 1 - way.stage
        # The arrivals for one share lie end to end.
        arrivals = np.bincount(arriving, minlength=len(group.ranks))[:, None]
        room = self.table.reserve(int((arrivals * shares.counts).sum()))
        firsts = room.offset + packed(arrivals * shares.counts)
        order = arriving.argsort(kind="stable")
        slots = np.empty_like(way.stage)
        slots[order] = room.offset + packed(shares.counts[arriving[order]])

        def summing(share: int, when: int) -> Coding:
            start, count = int(shares.starts[share, 0]), int(shares.counts[share, 0])
            place, number = Place(room.buffer, int(firsts[share, 0])), int(arrivals[share, 0])
            return Coding(when, self.elements(start, count), reads, place, count, number, start)

        when = self.round + 2 * stage
        self.codings += map(summing, leaving.tolist(), when[:, 0].tolist())
        origin, to = phases.routes(self.table, group, way, shares, way.shape == "doubling")
        self.table.send(when + 1, to, shares.counts[leaving], Place(OUTPUT, shares.starts[leaving]))
        self.table.recv(when + 1, origin, shares.counts[arriving], Place(room.buffer, slots))
        self.round += 2 * way.stages + 1
        return summing(group.me, self.round - 1)


def dense(
    length: int, block_bytes: int, algorithm: str, topology: Topology, rank: int
) -> Compressed:
    plan, levels = _Dense(length, block_bytes, topology, rank), _levels(topology, rank, algorithm)
    first, blocks, sums, gathers = 0, plan.blocks, range(0), []
    for depth, (group, way) in enumerate(levels):
        starts, counts = Shares.cut(first, blocks, len(group.ranks))
        first, blocks = int(starts[group.me, 0]), int(counts[group.me, 0])
        shares = Shares(starts * block_bytes, counts * block_bytes)
        own = plan.reduce(group, way, shares, "sums" if depth else "input")
        if depth + 1 < len(levels):
            own, sums = replace(own, encodes_at=None, writes="sums"), own.elements
        plan.codings.append(replace(own, is_final=own.writes is None))
        gathers.append((group, way, shares))
    for group, way, shares in reversed(gathers):
        phases.gather(plan.table, plan.round, group, way, shares, at_once=way.shape == "direct")
        plan.round += way.stages
    plan.codings.append(
        Coding(plan.round, range(length), None, Place(OUTPUT), arrival_count=1, writes="output")
    )
    codings = sorted((step for step in plan.codings if step.elements), key=lambda step: step.round)
    return Compressed(plan.table.finish(), codings, plan.blocks * block_bytes, sums)


def gather_of_top(length: int, kept: int, ranks: int) -> Call:
    """Returns the all-gather of the ranks' top-k messages (see native/base/codec/sparse.hpp)."""
    words = 2 + -(-length // TILE) + kept + -(-kept // 2) if kept else 0
    return Call("allgather", 4 * words * ranks, in_place=True)


def sparse(
    length: int, kept: int, passes: int, algorithm: str, topology: Topology, rank: int
) -> Compressed:
    """Top-k: each rank selects its values in `passes` rounds, then sums all ranks' selections."""
    call = gather_of_top(length, kept, topology.size)
    each, whole = call.length // topology.size, range(length)
    schedule = collectives.schedule(call, algorithm, topology, rank)
    steps = schedule.steps
    steps["round"] += passes
    sends_own = steps["source_buffer"] == INPUT
    steps["source"][sends_own] += rank * each
    steps["source_buffer"][sends_own] = OUTPUT
    codings = [
        Coding(number, whole, "input", encodes_at=rank * each, selection_pass=number)
        for number in range(passes)
    ]
    last = int(steps["round"].max(initial=passes)) + 1
    codings.append(
        Coding(last, whole, None, Place(OUTPUT), each, topology.size, None, "output", is_final=True)
    )
    return Compressed(schedule, codings if length else [], call.length)
