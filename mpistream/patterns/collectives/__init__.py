"""Builds one rank's schedule for a collective, without building any other rank's.

Both ends of a message give it the same round number, so no schedule here can deadlock.
"""

from mpistream.patterns.collectives import broadcast, direct, one_level, rooted, small, two_level
from mpistream.patterns.collectives.call import Call, block
from mpistream.patterns.collectives.table import Table
from mpistream.patterns.steps import StepTable
from mpistream.patterns.topology import Topology

__all__ = ["ALGORITHMS", "ROOTED", "Call", "block", "schedule"]

ALGORITHMS = ("ring", "recursive", "hierarchical-ring", "hierarchical-recursive")
ROOTED = ("reduce", "gather", "scatter")  # which take no notice of the algorithm


def schedule(call: Call, algorithm: str, topology: Topology, rank: int) -> StepTable:
    if algorithm not in ALGORITHMS:
        raise ValueError(f"the algorithm must be one of {', '.join(ALGORITHMS)}, not {algorithm!r}")
    is_ring, is_hierarchical = algorithm.endswith("ring"), algorithm.startswith("hierarchical")
    has_two_levels = is_hierarchical and 1 < topology.nodes < topology.size
    table = Table(call, topology, rank)

    if call.collective == "barrier":
        small.barrier(table, has_two_levels)
    elif call.collective in ROOTED:
        rooted.build(table)
    elif call.collective == "bcast":
        (broadcast.two_level if has_two_levels else broadcast.one_level)(table, is_ring)
    elif topology.size == 1:
        one_level.alone(table)
    elif is_hierarchical and not is_ring and direct.suits(call, topology):
        direct.allreduce(table)
    elif small.suits(call, topology.size) and (topology.size == 2 or not is_ring):
        small.allreduce(table, has_two_levels)
    elif has_two_levels:
        two_level.build(table, is_ring)
    else:
        one_level.build(table, is_ring, is_direct=is_hierarchical and topology.nodes == 1)
    return table.finish()
