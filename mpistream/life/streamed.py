"""Life on a queue: the whole loop is one replayed graph."""

import mpistream as ms
from mpistream.life.kernel import Cells, step


class StreamedLife:
    def __init__(self, grid: ms.Grid, dtype: str, ready: bool) -> None:
        self._cells = [grid.zeros(dtype), grid.zeros(dtype)]
        self._halos = [grid.halo_init(cells, ready=ready) for cells in self._cells]
        ms.match(*self._halos)
        self.transport = self._halos[0].transport
        self._queue = ms.Queue()
        self._generation = 0
        with self._queue.record() as self._two_generations:
            self._enqueue_generation(0)
            self._enqueue_generation(1)

    @property
    def cells(self) -> Cells:
        return self._cells[self._generation % 2]  # type: ignore[no-any-return]

    def advance(self, generations: int) -> None:
        remaining = generations
        if remaining > 0 and self._generation % 2 == 1:
            self._enqueue_generation(1)
            remaining -= 1
        self._queue.enqueue_graph(self._two_generations, times=remaining // 2)
        if remaining % 2 == 1:
            self._enqueue_generation(0)
        self._generation += generations
        self._queue.synchronize()

    def _enqueue_generation(self, parity: int) -> None:
        self._queue.enqueue_start(self._halos[parity])
        self._queue.enqueue_wait()
        self._queue.enqueue_kernel(step, self._cells[parity], self._cells[1 - parity])
