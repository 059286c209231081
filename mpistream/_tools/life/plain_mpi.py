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
from mpistream._tools.life.rule import Rule
from mpistream.patterns import halo
from mpistream.patterns.regions import Box


@numba.njit(inline="always")
def _copy(target: Cells, to: int, to_step: int, source: Cells, at: int, step: int, n: int) -> None:
    """Unsigned indices spare Numba's test for negative ones, so that rows are vectorised."""
    index = np.uint64
    if to_step == 1 and step == 1:
        for i in range(n):
            target[index(to + i)] = source[index(at + i)]
    else:
        for i in range(n):
            target[index(to + i * to_step)] = source[index(at + i * step)]


@numba.njit
def pack(cells: Cells, packed: Cells, runs: Cells, ghosts: int) -> None:
    """A run is (offset in `packed`, offset in `cells`, stride, length). Ghost runs are first."""
    flat = cells.reshape(cells.size)
    for run in range(ghosts, len(runs)):
        _copy(packed, runs[run, 0], 1, flat, runs[run, 1], runs[run, 2], runs[run, 3])


@cache
def _generation_for(rule: Rule) -> Callable[..., None]:
    step = step_for(rule)

    def generation(cells: Cells, following: Cells, packed: Cells, runs: Cells, ghosts: int) -> None:
        flat = cells.reshape(cells.size)
        for run in range(ghosts):
            _copy(flat, runs[run, 1], runs[run, 2], packed, runs[run, 0], 1, runs[run, 3])
        step(cells, following)
        pack(following, packed, runs, ghosts)

    compiled: Callable[..., None] = numba.njit(generation)
    return compiled


def _runs(boxes: list[Box], width: int, offset: int) -> tuple[list[list[int]], int]:
    """With one ghost cell, every box is a row or a column. Also returns the end of the message."""
    runs = []
    for rows, columns in boxes:
        length = (rows.stop - rows.start) * (columns.stop - columns.start)
        stride = 1 if rows.stop - rows.start == 1 else width
        runs.append([offset, rows.start * width + columns.start, stride, length])
        offset += length
    return runs, offset


class PlainMpiLife:
    transport = "mpi"

    def __init__(self, grid: ms.Grid, dtype: str, rule: Rule) -> None:
        self._cells, self._following = (np.zeros(grid.local_shape, dtype) for _ in range(2))
        self._block, self._generation = grid.block, _generation_for(rule)
        rank, width = grid.comm.rank, grid.local_shape[1]
        traffic = halo.traffic(grid._decomposition, rank, corners=True)

        edge_runs: list[list[int]] = []
        ghost_runs: list[list[int]] = []
        sent, received, end = {}, {}, 0
        for peer, boxes in traffic.edges.items():
            runs, stop = _runs(boxes, width, end)
            edge_runs += runs
            sent[peer], end = slice(end, stop), stop
        for peer, boxes in traffic.ghosts.items():
            if peer == rank:  # A rank's own edges wrap around without MPI.
                ghost_runs += _runs(boxes, width, sent.pop(rank).start)[0]
                continue
            runs, stop = _runs(boxes, width, end)
            ghost_runs += runs
            received[peer], end = slice(end, stop), stop

        self._packed = np.zeros(end, dtype)
        self._runs = np.array(ghost_runs + edge_runs, np.int64).reshape(-1, 4)
        self._ghosts = len(ghost_runs)
        mpi = grid.comm.mpi
        self._requests = [mpi.Recv_init(self._packed[at], peer) for peer, at in received.items()]
        self._requests += [mpi.Send_init(self._packed[at], peer) for peer, at in sent.items()]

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
        requests, packed, runs, ghosts = self._requests, self._packed, self._runs, self._ghosts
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
