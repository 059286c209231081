"""The baseline: the same kernel and the same messages, with mpi4py's persistent requests.

It is as fast as we can make it. A generation is three calls from Python: Startall, Waitall, and
one compiled function that unpacks the ghost cells, steps, and packs the new edges.
"""

from collections.abc import Callable
from functools import cache

import numba
import numpy as np

import mpistream as ms
from mpistream._runtime.mpi import MPI
from mpistream._tools.life.game import Progress, stages
from mpistream._tools.life.kernel import Cells, step_for
from mpistream._tools.life.packing import Packing, pack, unpack
from mpistream._tools.life.rule import Rule


@cache
def _generation_for(rule: Rule) -> Callable[..., None]:
    step = step_for(rule)

    def generation(cells: Cells, following: Cells, packed: Cells, runs: Cells, ghosts: int) -> None:
        unpack(cells, packed, runs, ghosts)
        step(cells, following)
        pack(following, packed, runs, ghosts)

    compiled: Callable[..., None] = numba.njit(generation)
    return compiled


class PlainMpiLife:
    transport = "mpi"

    def __init__(self, grid: ms.Grid, dtype: str, rule: Rule) -> None:
        self._cells, self._following = (np.zeros(grid.local_shape, dtype) for _ in range(2))
        self._block, self._generation = grid.block, _generation_for(rule)
        packing, mpi = Packing(grid, dtype), grid.comm.mpi
        self._halo = packing.arguments
        self._requests = [mpi.Recv_init(cells, peer) for peer, cells in packing.received.items()]
        self._requests += [mpi.Send_init(cells, peer) for peer, cells in packing.sent.items()]

    def load(self, block: Cells) -> None:
        self._cells[self._block] = block

    def read(self) -> Cells:
        return self._cells[self._block]

    def advance(self, generations: int, progress: Progress | None = None) -> None:
        if progress is None:
            self._run(generations)
            return
        for stage in stages(generations):
            self._run(stage)
            progress(stage)

    def _run(self, generations: int) -> None:
        cells, following, generation = self._cells, self._following, self._generation
        requests, (packed, runs, ghosts) = self._requests, self._halo
        start_all, wait_all = MPI.Prequest.Startall, MPI.Request.Waitall
        pack(cells, packed, runs, ghosts)
        for _ in range(generations):
            start_all(requests)
            wait_all(requests)
            generation(cells, following, packed, runs, ghosts)
            cells, following = following, cells
        self._cells, self._following = cells, following

    def __del__(self) -> None:
        if MPI is not None and not MPI.Is_finalized():
            for request in getattr(self, "_requests", ()):
                request.Free()
