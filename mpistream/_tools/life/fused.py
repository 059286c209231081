"""Life in one kernel: it computes the edge, sends it, and computes the rest while that travels."""

from collections.abc import Callable
from functools import cache

import numba
import numpy as np

import mpistream as ms
from mpistream._tools.life.kernel import Cells, lives_for, step_for
from mpistream._tools.life.packing import Packing, unpack
from mpistream._tools.life.rule import Rule
from mpistream._tools.life.streamed import StreamedLife
from mpistream.device import pready, pwait


@cache
def _generation_for(rule: Rule) -> Callable[..., None]:
    step, lives = step_for(rule), lives_for(rule)

    @numba.njit(inline="always")
    def step_run(cells: Cells, out: Cells, first: int, stride: int) -> None:
        width, flat, narrow = cells.shape[1], cells.reshape(cells.size), cells.dtype.type
        above, here, below = flat[first - width - 1 :], flat[first - 1 :], flat[first + width - 1 :]
        one, two = np.uint64(1), np.uint64(2)  # Unsigned indices let a row be vectorised.
        for index in range(out.size):
            i = np.uint64(index * stride)
            neighbours = narrow(
                (above[i] + above[i + one] + above[i + two])
                + (here[i] + here[i + two])
                + (below[i] + below[i + one] + below[i + two])
            )
            out[index] = lives(here[i + one], neighbours, narrow)

    def generation(
        cells: Cells,
        following: Cells,
        packed: Cells,
        runs: Cells,
        ghosts: int,
        sends: Cells,
        receives: Cells,
    ) -> None:
        for run in range(ghosts, len(runs)):
            out = packed[runs[run, 0] : runs[run, 0] + runs[run, 3]]
            if runs[run, 2] == 1:
                step_run(cells, out, runs[run, 1], 1)
            else:
                step_run(cells, out, runs[run, 1], runs[run, 2])
        for handle in sends:
            pready(handle, 0)
        step(cells, following)
        for handle in receives:
            pwait(handle, 0)
        unpack(following, packed, runs, ghosts)

    compiled: Callable[..., None] = numba.njit(generation)
    return compiled


class FusedLife(StreamedLife):
    """Each peer's cells are one part, since one thread computes them."""

    def __init__(self, grid: ms.Grid, dtype: str, rule: Rule) -> None:
        packing, comm = Packing(grid, dtype), grid.comm
        self._parts = [comm.psend_init(cells, 1, peer) for peer, cells in packing.sent.items()]
        self._parts += [comm.precv_init(cells, 1, peer) for peer, cells in packing.received.items()]
        ms.match(*self._parts)
        handles = np.array([request.handle for request in self._parts], np.uint64)
        self._arguments = (*packing.arguments, *np.split(handles, [len(packing.sent)]))
        pair = [grid.zeros(dtype), grid.zeros(dtype)]
        self._record(grid, pair, _generation_for(rule), ms.Queue(), ready=False)
