"""A block's edge and ghost cells on the host, as one array with a message for each peer."""

import numba
import numpy as np

import mpistream as ms
from mpistream._tools.life.kernel import Cells
from mpistream.patterns import halo
from mpistream.patterns.regions import Box


class Packing:
    """A run is (offset in `packed`, offset in the cells, stride, length). Ghost runs are first."""

    def __init__(self, grid: ms.Grid, dtype: str) -> None:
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
            if peer == rank:  # A rank's own edges wrap around without a message.
                ghost_runs += _runs(boxes, width, sent.pop(rank).start)[0]
                continue
            runs, stop = _runs(boxes, width, end)
            ghost_runs += runs
            received[peer], end = slice(end, stop), stop

        packed = np.zeros(end, dtype)
        self.sent, self.received = (
            {peer: packed[at] for peer, at in side.items()} for side in (sent, received)
        )
        table = np.array(ghost_runs + edge_runs, np.int64).reshape(-1, 4)
        self.arguments = packed, table, len(ghost_runs)  # of `pack` and `unpack`


def _runs(boxes: list[Box], width: int, offset: int) -> tuple[list[list[int]], int]:
    """With one ghost cell, every box is a row or a column. Also returns the end of the message."""
    runs = []
    for rows, columns in boxes:
        length = (rows.stop - rows.start) * (columns.stop - columns.start)
        stride = 1 if rows.stop - rows.start == 1 else width
        runs.append([offset, rows.start * width + columns.start, stride, length])
        offset += length
    return runs, offset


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
    flat = cells.reshape(cells.size)
    for run in range(ghosts, len(runs)):
        _copy(packed, runs[run, 0], 1, flat, runs[run, 1], runs[run, 2], runs[run, 3])


@numba.njit(inline="always")
def unpack(cells: Cells, packed: Cells, runs: Cells, ghosts: int) -> None:
    flat = cells.reshape(cells.size)
    for run in range(ghosts):
        _copy(flat, runs[run, 1], runs[run, 2], packed, runs[run, 0], 1, runs[run, 3])
