"""PCCL's two-level collectives: reduce within the node, cross the network in rails, gather within.

PCCL transposes the vector between the levels. Here a message lists its segments, so they land
where they belong. A large vector goes in chunks, each a slot of rounds behind the last:

    reduce in the node   0 1 2 3
    cross the network      0 1 2 3
    gather in the node       0 1 2 3
"""

import numpy as np

from mpistream.patterns.collectives import moves, phases
from mpistream.patterns.collectives.call import Call
from mpistream.patterns.collectives.groups import Group, Rails, Shares, packed, rails_of
from mpistream.patterns.collectives.table import OUTPUT, Place, Table

_MOST_CHUNKS = 4  # each chunk needs its own channels within the node


def chunks_for(call: Call, messages: int) -> int:
    """Returns how many chunks to use for a vector that crosses the network in `messages` parts."""
    return max(1, min(call.nbytes // messages // call.chunk_bytes, _MOST_CHUNKS))


def build(table: Table, is_ring: bool) -> None:
    call, nodes, rails = table.call, table.topology.nodes, rails_of(table.topology)
    reduces, gathers = call.collective != "allgather", call.collective != "reduce_scatter"
    chunks = chunks_for(call, rails.count * (nodes if is_ring else 2))
    node, my_lanes = rails.node(table.rank), rails.of_rank(table.rank, is_reused=chunks > 1)
    within = moves.direct(len(node.ranks), node.me)
    across = moves.between(nodes, my_lanes[0].me, is_ring)
    slot = max(rails.count - 1, across.stages * (reduces + gathers))
    whole = _lane_shares(table, rails)
    if not reduces:
        phases.copy_own_block(table)

    for chunk in range(chunks):
        by_lane = whole.chunk(chunk, chunks)
        by_rank, start = by_lane.dealt(len(node.ranks)), chunk * slot
        if reduces:
            sums = _reduce_in_node(table, start, node, within, by_rank)
            start += slot
        for nth, rail in enumerate(my_lanes):
            starts, counts = by_lane.starts[rail.rail], by_lane.counts[rail.rail]
            if call.collective == "allreduce":
                shares = Shares.cut(int(starts[0]), int(counts[0]), nodes)
            else:
                shares = Shares(starts[:, None], counts[:, None])
            if reduces:
                first = phases.at(sums, nth * len(starts))
                _reduce_in_lane(table, start, rail, across, shares, first)
            if gathers:
                phases.gather(table, start + reduces * across.stages, rail, across, shares)
        if gathers:
            # The gather overlaps the end of the slot, when the next chunk's longest messages cross.
            start += 2 * slot - max(within.stages, 1)
            is_last = chunk == chunks - 1
            phases.gather(table, start, node.retagged(), within, by_rank, at_once=is_last)


def _lane_shares(table: Table, rails: Rails) -> Shares:
    """Gives each rail the blocks of its own ranks, or in an all-reduce one contiguous run."""
    if table.call.collective == "allreduce":
        return Shares.cut(0, table.call.length, rails.count)
    starts, counts = Shares.of_ranks(table.call, table.topology.size)
    rail = np.arange(rails.count)[:, None]
    drivers = rails.drivers(rail)
    return Shares(starts[drivers, 0], counts[drivers, 0] * (rail < rails.node_sizes))


def _reduce_in_node(
    table: Table, start: int, node: Group, way: moves.Moves, shares: Shares
) -> Place:
    """Returns where the node's sums for this rank's rails are. Each rail's sums are contiguous."""
    operand, counts = Place(table.input, shares.starts), shares.counts[node.me]
    if table.call.collective == "allreduce" and not table.call.is_wide:
        sums = Place(OUTPUT, shares.starts[node.me])
    else:
        space = table.reserve(int(counts.sum()))
        sums = Place(space.buffer, space.offset + packed(counts))
    if way.stages:
        phases.reduce(
            table, start, node, way, shares, operand=operand, partial=None, result=sums, flags=0
        )
    elif sums.buffer != operand.buffer:
        table.copy(start, counts, sums, phases.at(operand, 0))
    return sums


def _reduce_in_lane(
    table: Table, start: int, rail: Group, way: moves.Moves, shares: Shares, first: Place
) -> None:
    sums = Place(first.buffer, first.offset + packed(shares.counts))
    result = Place(OUTPUT, shares.starts[rail.me])
    if table.call.collective == "reduce_scatter":
        result = Place(OUTPUT, result.offset - table.own.start)
    phases.reduce(table, start, rail, way, shares, operand=sums, partial=sums, result=result)
