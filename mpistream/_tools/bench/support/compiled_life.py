"""The plain-MPI Life, with its loop in C."""

import mpistream as ms
from mpistream._tools.bench.support import compiled
from mpistream._tools.life.packing import pack
from mpistream._tools.life.plain_mpi import PlainMpiLife
from mpistream._tools.life.rule import CONWAY


class CompiledMpiLife(PlainMpiLife):
    def __init__(self, grid: ms.Grid, dtype: str) -> None:
        super().__init__(grid, dtype, CONWAY)
        exchange = [*map(compiled.start, self._requests), *map(compiled.wait, self._requests)]
        pair = self._cells, self._following
        there, back = (
            [*exchange, compiled.kernel(self._generation, *arrays, *self._halo)]
            for arrays in (pair, pair[::-1])
        )
        self._loops = [
            (compiled.loop(*a, *b), compiled.loop(*a)) for a, b in ((there, back), (back, there))
        ]

    def _run(self, generations: int) -> None:
        pack(self._cells, *self._halo)
        twice, once = self._loops[0]
        twice(generations // 2)
        if generations % 2:
            once(1)
            self._cells, self._following = self._following, self._cells
            self._loops.reverse()
