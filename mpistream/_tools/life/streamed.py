"""Life on a queue: the whole loop is one replayed graph."""

from collections import deque

import mpistream as ms
from mpistream._tools.life.game import Progress, stages
from mpistream._tools.life.kernel import Cells, Step, step_for
from mpistream._tools.life.rule import Rule


class StreamedLife:
    # A fused kernel fills the next generation's ghost cells itself, through these requests.
    _parts: list[ms.Request] | None = None
    _arguments: tuple[object, ...] = ()  # of the kernel, after the two arrays

    def __init__(self, grid: ms.Grid, dtype: str, rule: Rule, ready: bool) -> None:
        pair = [grid.zeros(dtype), grid.zeros(dtype)]
        self._record(grid, pair, step_for(rule), ms.Queue(), ready)

    def _record(
        self, grid: ms.Grid, pair: list[Cells], step: Step, queue: ms.Queue, ready: bool
    ) -> None:
        self._block, self._cells, self._step, self._queue = grid.block, pair, step, queue
        self._halos = [grid.halo_init(cells, ready=ready) for cells in pair]
        ms.match(*self._halos)
        self.transport = self._halos[0].transport
        self._generation = 0
        with self._queue.record() as self._two_generations:
            self._enqueue_generation(0)
            self._enqueue_generation(1)

    def load(self, block: Cells) -> None:
        self._cells[self._generation % 2][self._block] = block

    def read(self) -> Cells:
        return self._cells[self._generation % 2][self._block]

    def advance(self, generations: int, progress: Progress | None = None) -> None:
        if self._parts is not None:  # The cells may have been loaded since.
            self._queue.enqueue(self._halos[self._generation % 2])
        if progress is None:
            self._enqueue(generations)
        else:
            # The host waits only once all is enqueued, so the progress bar never stalls the stream.
            milestones: deque[tuple[ms.Event, int]] = deque()
            for stage in stages(generations):
                self._enqueue(stage)
                milestones.append((self._queue.enqueue_event(), stage))
                # A GPU queues little work, so early stages end while later ones are enqueued.
                while milestones and milestones[0][0].test():
                    progress(milestones.popleft()[1])
            for event, stage in milestones:
                event.wait()
                progress(stage)
        self._queue.synchronize()

    def _enqueue(self, generations: int) -> None:
        remaining = generations
        if remaining > 0 and self._generation % 2 == 1:
            self._enqueue_generation(1)
            remaining -= 1
        self._queue.enqueue_graph(self._two_generations, times=remaining // 2)
        if remaining % 2 == 1:
            self._enqueue_generation(0)
        self._generation += generations

    def _enqueue_generation(self, parity: int) -> None:
        kernel = self._step, self._cells[parity], self._cells[1 - parity], *self._arguments
        if self._parts is None:
            self._queue.enqueue(self._halos[parity])
            self._queue.enqueue_kernel(*kernel)
        else:
            self._queue.enqueue_start(*self._parts)
            self._queue.enqueue_kernel(*kernel)
            self._queue.enqueue_wait(*self._parts)
