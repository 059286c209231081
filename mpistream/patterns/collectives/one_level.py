"""All-gather, reduce-scatter and all-reduce in one group of all the ranks."""

import numpy as np

from mpistream.patterns.collectives import moves, phases
from mpistream.patterns.collectives.groups import Group, Shares, rails_of
from mpistream.patterns.collectives.table import FINAL, INPUT, OUTPUT, Place, Table


def alone(table: Table) -> None:
    if table.call.collective == "allgather":
        phases.copy_own_block(table)
    else:
        table.copy(0, table.call.length, Place(OUTPUT), Place(INPUT), FINAL)


def build(table: Table, is_ring: bool, is_direct: bool) -> None:
    call, size = table.call, table.topology.size
    shares = Shares.of_ranks(call, size)
    if is_ring:
        group = rails_of(table.topology).everybody(table.rank)
        shares = Shares(shares.starts[group.ranks], shares.counts[group.ranks])
    else:  # in order of rank, so that a run of shares is contiguous
        group = Group(np.arange(size), table.rank)
    way = moves.direct(size, group.me) if is_direct else moves.between(size, group.me, is_ring)
    operand, output = Place(table.input, shares.starts), Place(OUTPUT, shares.starts)

    if call.collective == "allgather":
        phases.copy_own_block(table)
        phases.gather(table, 0, group, way, shares, at_once=is_direct)
    elif call.collective == "reduce_scatter":
        result = Place(OUTPUT)
        phases.reduce(table, 0, group, way, shares, operand=operand, partial=None, result=result)
    else:
        partial, result = None if call.is_wide else output, phases.at(output, group.me)
        phases.reduce(table, 0, group, way, shares, operand=operand, partial=partial, result=result)
        phases.gather(table, way.stages, group, way, shares, at_once=is_direct)
