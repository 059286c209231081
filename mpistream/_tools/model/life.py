"""The time of a generation of Life: the halo exchange, and then the kernel."""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from mpistream._base.errors import UsageError
from mpistream._tools.model.system import System
from mpistream.patterns import halo
from mpistream.patterns.cost import Load
from mpistream.patterns.decomposition import Axis, Decomposition, choose_dims
from mpistream.patterns.flat import STEP, Kind, Steps
from mpistream.patterns.schedule import Box, Copy, Mode, Recv, Region, Schedule, Send

CELL_BYTES = 8  # float64, as in the published runs


class Generation(NamedTuple):
    dims: tuple[int, ...]
    block_bytes: int
    exchange_seconds: float

    def seconds(self, system: System) -> float:
        return self.block_bytes / system.life_rate + self.exchange_seconds + system.life_overhead


def _cells(box: Box) -> int:
    return math.prod(part.stop - part.start for part in box)


def _table(schedule: Schedule) -> Steps:
    """A halo's one round, in the form that the cost model reads. Each message is packed."""

    def cells(*regions: Region) -> int:
        return sum(_cells(cast(Box, region.box)) for region in regions)

    rows = []
    for step in schedule.rounds[0]:
        if isinstance(step, Send | Recv):
            kind, count = Kind.SEND if isinstance(step, Send) else Kind.RECV, cells(*step.regions)
            rows += [(kind, step.peer, count), (Kind.COPY, 0, count)]
        elif isinstance(step, Copy):
            rows.append((Kind.COPY, 0, cells(step.source)))
    table = np.zeros(len(rows), STEP)
    table["kind"], table["peer"], table["count"] = np.transpose(rows)
    return table


def generation(system: System, shape: tuple[int, int], ranks: int, ready: bool) -> Generation:
    """On a torus, cut as a Grid cuts it. The first node has the largest blocks."""
    topology = system.topology(ranks)
    dims = choose_dims(shape, (1, 1), ranks, (0, 0), topology.run_length)
    if dims is None or any(map(int.__gt__, dims, shape)):
        raise UsageError(f"some of {ranks} ranks would own none of {shape[0]}x{shape[1]} cells")
    blocks = Decomposition(tuple(Axis(*axis, 1, True) for axis in zip(shape, dims, strict=True)))

    loads, machine = [], replace(system.costs, handshake=0.0)
    for rank in topology.members[0].tolist():
        schedule = halo.gather(halo.traffic(blocks, rank, corners=True), rank, 1, ready)
        loads.append(Load.of(_table(schedule), topology, rank, CELL_BYTES, CELL_BYTES))
        if any(isinstance(one, Send) and one.mode is Mode.STANDARD for one in schedule.rounds[0]):
            machine = system.costs
    crossing = np.concatenate([load.inter_bytes for load in loads])
    sharers = machine.nic_sharers(crossing.sum() / max(1, crossing.max()))
    exchange = max(load.seconds(machine, sharers).sum() for load in loads)
    return Generation(dims, CELL_BYTES * _cells(blocks.owned(0)), float(exchange))
