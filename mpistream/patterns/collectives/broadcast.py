"""Broadcasts: a pipelined chain, a binomial tree, and a scatter with an all-gather.

The root is member 0 of each group.
"""

import numpy as np

from mpistream.patterns.collectives import moves, phases
from mpistream.patterns.collectives.call import block
from mpistream.patterns.collectives.groups import FEW, Group, Shares, rails_of
from mpistream.patterns.collectives.table import OUTPUT, Place, Route, Table
from mpistream.patterns.collectives.two_level import chunks_for

_MOST_PIECES = 1024


def one_level(table: Table, is_ring: bool) -> None:
    group = rails_of(table.topology, table.call.root).everybody(table.rank)
    (_chain if is_ring else _tree)(table, 0, group, 0, table.call.length)


def two_level(table: Table, is_ring: bool) -> None:
    """The root scatters to its node, each rail broadcasts a part, and each node all-gathers."""
    call, nodes, rails = table.call, table.topology.nodes, rails_of(table.topology, table.call.root)
    used = 1 if call.nbytes <= call.small_bytes else rails.count
    chunks, node = chunks_for(call, used), rails.node(table.rank)
    my_lanes = [rail for rail in rails.of_rank(table.rank, chunks > 1) if rail.rail < used]
    depth, within = int(rails.node_of[table.rank]), moves.direct(len(node.ranks), node.me)
    parts = Shares.cut(0, call.length, rails.count)
    if used == 1:
        parts = Shares(parts.starts * 0, call.length * (np.arange(rails.count)[:, None] == 0))
    longest = -(-call.length // used // chunks)
    crossing = nodes + _pieces(table, nodes, longest) if is_ring else 2 * moves.log2(nodes)
    slot = crossing + rails.count

    for chunk in range(chunks):
        by_lane, start = parts.chunk(chunk, chunks), chunk * slot
        by_rank = by_lane.dealt(len(node.ranks))
        if depth == 0:
            _deal(table, start, node, by_rank)
        for rail in my_lanes:
            offset, count = int(by_lane.starts[rail.rail, 0]), int(by_lane.counts[rail.rail, 0])
            (_chain if is_ring else _tree)(table, start + slot, rail, offset, count)
        start += 2 * slot + (depth if is_ring else 0)  # as the next chunk reaches this node
        at_once = chunk == chunks - 1
        phases.gather(
            table, start, node.retagged(), within, by_rank, at_once=at_once, has_root=depth == 0
        )


def _deal(table: Table, when: int, node: Group, shares: Shares) -> None:
    if node.me == 0:
        others = Route(node.ranks[1:, None])
        table.send(when, others, shares.counts[1:], Place(OUTPUT, shares.starts[1:]))
    else:
        mine = Place(OUTPUT, shares.starts[node.me])
        table.recv(when, Route(node.ranks[0]), shares.counts[node.me], mine)


def _pieces(table: Table, members: int, count: int) -> int:
    pieces = count * table.call.itemsize // table.call.chunk_bytes
    return max(1, min(pieces, _MOST_PIECES)) if members > 2 else 1


def _chain(table: Table, start: int, group: Group, offset: int, count: int) -> None:
    """Each member passes a piece on while it receives the next."""
    pieces = _pieces(table, len(group.ranks), count)
    starts, counts = Shares.cut(offset, count, pieces)
    when, place = start + group.me + np.arange(pieces)[:, None], Place(OUTPUT, starts)

    def route(member: int) -> Route:
        return group.route(table, member, count // pieces, is_staged=False, is_many=pieces > FEW)

    if group.me > 0:
        table.recv(when - 1, route(group.me - 1), counts, place)
    if group.me + 1 < len(group.ranks):
        table.send(when, route(group.me + 1), counts, place)


def _tree(table: Table, start: int, group: Group, offset: int, count: int) -> None:
    """Broadcasts down a binomial tree. A long vector is scattered down it and then all-gathered, so
    that the root sends the vector twice and not log n times."""
    members, me = len(group.ranks), group.me
    levels = moves.log2(members)
    scatters = members > 4 and count * table.call.itemsize >= table.call.chunk_bytes
    for level in range(levels):
        distance = 1 << (levels - 1 - level)
        child = me | distance
        if me % distance or child >= members:
            continue
        begin, end = 0, count
        if scatters:
            begin = block(count, members, child).start
            end = block(count, members, min(child + distance, members) - 1).stop
        route = group.route(table, me ^ distance, end - begin, is_staged=False)
        step = table.recv if me == child else table.send
        step(start + level, route, end - begin, Place(OUTPUT, offset + begin))
    if scatters:
        way, shares = moves.doubling(members, me), Shares.cut(offset, count, members)
        phases.gather(table, start + levels, group, way, shares, has_root=True)
