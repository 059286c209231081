"""The time of a generation of Life: the halo exchange, and then the kernel."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpistream._base.errors import UsageError
from mpistream._tools.model.system import System
from mpistream.patterns import halo
from mpistream.patterns.cost import Load
from mpistream.patterns.decomposition import Axis, Decomposition, choose_dims
from mpistream.patterns.regions import Region
from mpistream.patterns.steps import Flag, Kind

CELL_BYTES = 8  # float64, as in the published runs
FUSED_LAUNCHES = 3  # the start, the kernel and the wait


class Generation(NamedTuple):
    dims: tuple[int, ...]
    block_bytes: int
    edge_bytes: int
    exchange_seconds: float

    def seconds(self, system: System) -> float:
        return self.block_bytes / system.life_rate + self.exchange_seconds + system.life_overhead

    def fused_seconds(self, system: System) -> float:
        """The edge comes first, and travels while the block is computed.

        In place of the overhead, each launch is assumed to cost a whole message's latency.
        """
        overlapped = max(self.block_bytes / system.life_rate, self.exchange_seconds)
        launches = FUSED_LAUNCHES * system.costs.inter_latency
        return self.edge_bytes / system.life_rate + overlapped + launches


def generation(system: System, shape: tuple[int, int], ranks: int, ready: bool) -> Generation:
    """Models a torus that is cut as a Grid cuts it. The first node has the largest blocks."""
    topology = system.topology(ranks)
    dims = choose_dims(shape, (1, 1), ranks, (0, 0), topology.run_length)
    if dims is None or any(map(int.__gt__, dims, shape)):
        raise UsageError(f"some of {ranks} ranks would own none of {shape[0]}x{shape[1]} cells")
    blocks = Decomposition(tuple(map(Axis.even, shape, dims, (1, 1), (True, True))))

    loads, machine = [], replace(system.costs, handshake=0.0)
    for rank in topology.members[0].tolist():
        steps = halo.gather([halo.traffic(blocks, rank, corners=True)], rank, ready).steps
        loads.append(Load.of(steps, topology, rank, CELL_BYTES, CELL_BYTES))
        if not (steps["flags"][steps["kind"] == Kind.SEND] & Flag.ALTERNATING.value).all():
            machine = system.costs
    crossing = np.concatenate([load.inter_bytes for load in loads])
    sharers = machine.nic_sharers(crossing.sum() / max(1, crossing.max()))
    exchange = max(load.seconds(machine, sharers).sum() for load in loads)
    rows, columns = Region(0, blocks.owned(0)).shape
    edge = 2 * (rows + columns + 2)
    return Generation(dims, CELL_BYTES * rows * columns, CELL_BYTES * edge, float(exchange))
