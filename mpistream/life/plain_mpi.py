"""The baseline: the same kernel and the same messages, with mpi4py's persistent requests.

It is as fast as we can make it. A generation is three calls from Python: Startall, Waitall, and
one compiled function that unpacks the ghost cells, steps, and packs the new edges.
"""

import numba
import numpy as np
from mpi4py import MPI

import mpistream as ms
from mpistream.life.kernel import Cells, step
from mpistream.patterns import halo


@numba.njit
def _shuttle(cells: Cells, packed: Cells, runs: Cells, is_packing: bool) -> None:
    """Each run is (offset in `packed`, offset in `cells`, stride in `cells`, length)."""
    flat = cells.reshape(cells.size)
    for run in range(len(runs)):
        wire, local = packed[runs[run, 0] :], flat[runs[run, 1] :]
        stride, length = np.uint64(runs[run, 2]), np.uint64(runs[run, 3])
        if is_packing and stride == 1:
            for i in range(length):
                wire[i] = local[i]
        elif is_packing:
            for i in range(length):
                wire[i] = local[i * stride]
        elif stride == 1:
            for i in range(length):
                local[i] = wire[i]
        else:
            for i in range(length):
                local[i * stride] = wire[i]


@numba.njit
def _generation(cells: Cells, following: Cells, packed: Cells, runs: Cells, ghosts: int) -> None:
    _shuttle(cells, packed, runs[:ghosts], False)
    step(cells, following)
    _shuttle(following, packed, runs[ghosts:], True)


def _runs(boxes: list[halo.Box], width: int, offset: int) -> tuple[list[list[int]], int]:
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

    def __init__(self, grid: ms.Grid, dtype: str) -> None:
        self.cells, self._following = (np.zeros(grid.local_shape, dtype) for _ in range(2))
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
            if peer == rank:  # its own edges wrap round without MPI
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
        _generation(self.cells, self._following, self._packed, self._runs, self._ghosts)  # compiles

    def advance(self, generations: int) -> None:
        cells, following = self.cells, self._following
        requests, packed, runs, ghosts = self._requests, self._packed, self._runs, self._ghosts
        start_all, wait_all = MPI.Prequest.Startall, MPI.Request.Waitall
        _shuttle(cells, packed, runs[ghosts:], True)
        for _ in range(generations):
            start_all(requests)
            wait_all(requests)
            _generation(cells, following, packed, runs, ghosts)
            cells, following = following, cells
        self.cells, self._following = cells, following

    def __del__(self) -> None:
        if MPI is not None and not MPI.Is_finalized():
            for request in getattr(self, "_requests", ()):
                request.Free()
