"""Life on a GPU, with CuPy kernels: streamed, and over plain MPI as the baseline."""

from typing import Any

import cupy
import numpy as np
from mpi4py import MPI

import mpistream as ms
from mpistream._tools.life.game import Block, Progress, stages
from mpistream._tools.life.gpu_support import MpiBuffer
from mpistream._tools.life.rule import Rule
from mpistream._tools.life.streamed import StreamedLife
from mpistream.patterns import halo
from mpistream.patterns.regions import Box

_THREADS = 256
_MOST_BLOCKS_DOWN = 65535

_NEXT_STATE = """
__device__ inline Cell next_state(const Cell* here, long long width, unsigned rule) {
  const Cell *above = here - width, *below = here + width;
  const int neighbours =
      above[-1] + above[0] + above[1] + here[-1] + here[1] + below[-1] + below[0] + below[1];
  return rule >> (neighbours + 9 * (int)here[0]) & 1;
}
"""

_SOURCE = """
extern "C" __global__ void life_step(const Cell* cells, Cell* following, long long rows,
                                     long long width, unsigned rule) {
  const long long column = 1 + (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= width - 1) return;
  for (long long row = 1 + blockIdx.y; row < rows - 1; row += gridDim.y) {
    following[row * width + column] = next_state(cells + row * width + column, width, rule);
  }
}

extern "C" __global__ void life_move(Cell* target, const long long* to, const Cell* source,
                                     const long long* from, long long count) {
  const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) target[to[index]] = source[from[index]];
}
"""


def load_kernel(name: str, dtype: str, source: str = _SOURCE) -> Any:
    """Loads the kernel at once, because loading it behind a wait would block the rank."""
    cell = "double" if dtype == "float64" else "unsigned char"
    source = f"typedef {cell} Cell;\n{_NEXT_STATE}{source}"
    kernel = cupy.RawKernel(source, name, options=(f"-I{ms.get_include()}",))
    kernel.compile()
    return kernel


def _blocks(threads: int) -> int:
    return max(1, -(-threads // _THREADS))


class GpuCells:
    def __init__(self, grid: ms.Grid, dtype: str, rule: Rule) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._block, self._kernel = grid.block, load_kernel("life_step", dtype)
        rows, width = grid.local_shape
        self._launch = (_blocks(width - 2), min(max(1, rows - 2), _MOST_BLOCKS_DOWN)), (_THREADS,)
        self.shape_and_rule = np.int64(rows), np.int64(width), np.uint32(rule.table)
        with self.stream:
            self.pair = [grid.zeros(dtype, like=cupy.empty(1)) for _ in range(2)]
            self.step(*self.pair)
        self.stream.synchronize()

    def step(self, cells: Any, following: Any) -> None:
        self._kernel(*self._launch, (cells, following, *self.shape_and_rule))

    def load(self, cells: Any, block: Block) -> None:
        with self.stream:
            cells[self._block] = cupy.asarray(block.astype(cells.dtype))
        self.stream.synchronize()

    def read(self, cells: Any) -> Block:
        with self.stream:
            return np.asarray(cells[self._block].get())


class StreamedGpuLife(StreamedLife):
    def __init__(self, grid: ms.Grid, dtype: str, rule: Rule, ready: bool) -> None:
        self._gpu = GpuCells(grid, dtype, rule)
        self._record(grid, self._gpu.pair, self._gpu.step, ms.Queue(self._gpu.stream), ready)

    def load(self, block: Block) -> None:
        self._gpu.load(self._cells[self._generation % 2], block)

    def read(self) -> Block:
        return self._gpu.read(self._cells[self._generation % 2])


def flat_indices(boxes: list[Box], width: int) -> Block:
    parts = [(np.c_[rows] * width + np.r_[columns]).ravel() for rows, columns in boxes]
    return np.concatenate([np.empty(0, np.int64), *parts])


class _Side:
    """The edge cells or the ghost cells, packed into one buffer that has a part for each peer."""

    def __init__(self, by_peer: halo.Boxes, width: int, dtype: str) -> None:
        lists = {peer: flat_indices(boxes, width) for peer, boxes in by_peer.items()}
        ends = np.cumsum([0, *map(len, lists.values())]).tolist()
        self.parts = dict(zip(lists, map(slice, ends, ends[1:]), strict=True))
        self.cells = cupy.asarray(np.concatenate([np.empty(0, np.int64), *lists.values()]))
        self.places = cupy.asarray(np.arange(ends[-1]))
        self.packed = cupy.zeros(ends[-1], dtype)
        self.buffer = MpiBuffer(self.packed)


class PlainMpiGpuLife:
    """Each generation packs, synchronizes the stream, runs persistent MPI, unpacks and steps."""

    def __init__(self, grid: ms.Grid, dtype: str, rule: Rule) -> None:
        self._gpu, self._mover = GpuCells(grid, dtype, rule), load_kernel("life_move", dtype)
        rank, width = grid.comm.rank, grid.local_shape[1]
        ghosts, edges = halo.traffic(grid._decomposition, rank, corners=True)
        with self._gpu.stream:
            self._wraps = [
                cupy.asarray(flat_indices(side.pop(rank, []), width)) for side in (ghosts, edges)
            ]
            self._ghosts, self._edges = _Side(ghosts, width, dtype), _Side(edges, width, dtype)
        self.transport = "mpi, staged" if self._edges.buffer.is_staged else "mpi"
        self._requests = [
            init(side.buffer.for_mpi[part], peer)
            for init, side in (
                (grid.comm.mpi.Recv_init, self._ghosts),
                (grid.comm.mpi.Send_init, self._edges),
            )
            for peer, part in side.parts.items()
        ]

    def load(self, block: Block) -> None:
        self._gpu.load(self._gpu.pair[0], block)

    def read(self) -> Block:
        return self._gpu.read(self._gpu.pair[0])

    def advance(self, generations: int, progress: Progress | None = None) -> None:
        for stage in stages(generations) if progress else [generations]:
            with self._gpu.stream:
                for _ in range(stage):
                    self._generation(*self._gpu.pair)
                    self._gpu.pair.reverse()
            if progress:
                progress(stage)
        self._gpu.stream.synchronize()

    def _move(self, target: Any, to: Any, source: Any, at: Any) -> None:
        if to.size:
            self._mover(
                (_blocks(to.size),), (_THREADS,), (target, to, source, at, np.int64(to.size))
            )

    def _generation(self, cells: Any, following: Any) -> None:
        ghosts, edges, stream = self._ghosts, self._edges, self._gpu.stream
        self._move(cells, self._wraps[0], cells, self._wraps[1])
        if self._requests:
            self._move(edges.packed, edges.places, cells, edges.cells)
            edges.buffer.before_send(stream)
            MPI.Prequest.Startall(self._requests)
            MPI.Request.Waitall(self._requests)
            ghosts.buffer.after_receive(stream)
            self._move(cells, ghosts.cells, ghosts.packed, ghosts.places)
        self._gpu.step(cells, following)

    def __del__(self) -> None:
        if MPI is not None and not MPI.Is_finalized():
            for request in getattr(self, "_requests", ()):
                request.Free()
