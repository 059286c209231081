"""Fused Life on a GPU. Some blocks compute and send the edge, and others await the ghost cells."""

from typing import Any

import cupy
import numpy as np

import mpistream as ms
from mpistream._tools.life.game import Block
from mpistream._tools.life.gpu import GpuCells, StreamedGpuLife, flat_indices, load_kernel
from mpistream._tools.life.rule import Rule
from mpistream.patterns import halo

_PART = 64  # cells. One thread copies a part, so it is small.
_MOST_THREADS = 256
_MOST_SWEEPERS = 4096

_SOURCE = (
    f"const long long kPart = {_PART};"
    + """
#include <mpistream/device.h>
typedef long long i64;

// The parts lie side by side in `packed`. `places` has each value's cell, or -1 for padding.
struct Part {
  mpistream_handle handle;
  i64 number;
};

extern "C" __global__ void life_fused(const Cell* cells, Cell* following, i64 rows, i64 width,
                                      unsigned rule, Cell* packed, const i64* places,
                                      const Part* parts, i64 part_count, i64 sent, const i64* wraps,
                                      i64 wrapped, unsigned long long* tickets) {
  // Blocks take their roles in the order in which they begin. So one that waits never keeps out
  // one that has yet to send.
  __shared__ i64 role;
  if (threadIdx.x == 0) role = atomicAdd(tickets, 1ULL) % gridDim.x;
  __syncthreads();
  const i64 sweepers = gridDim.x - part_count;

  if (role < sent) {
    for (i64 i = role * kPart + threadIdx.x; i < (role + 1) * kPart; i += blockDim.x) {
      if (places[i] >= 0) packed[i] = next_state(cells + places[i], width, rule);
    }
    __syncthreads();  // orders the block's writes before its mark
    if (threadIdx.x == 0) pready(parts[role].handle, parts[role].number);
  } else if (role < sent + sweepers) {
    const i64 first = (role - sent) * blockDim.x + threadIdx.x, step = sweepers * blockDim.x;
    for (i64 i = width + first; i < (rows - 1) * width; i += step) {
      if ((i + 1) % width > 1) following[i] = next_state(cells + i, width, rule);
    }
    for (i64 i = first; i < wrapped; i += step) {
      following[wraps[i]] = next_state(cells + wraps[wrapped + i], width, rule);
    }
  } else {
    const i64 part = role - sweepers;
    if (threadIdx.x == 0) pwait(parts[part].handle, parts[part].number);
    __syncthreads();  // orders the arrival before the block's reads
    for (i64 i = part * kPart + threadIdx.x; i < (part + 1) * kPart; i += blockDim.x) {
      if (places[i] >= 0) following[places[i]] = packed[i];
    }
  }
}
"""
)


def _in_whole_parts(places: Block) -> Block:
    return np.pad(places, (0, -len(places) % _PART), constant_values=-1)


class FusedGpuLife(StreamedGpuLife):
    def __init__(self, grid: ms.Grid, dtype: str, rule: Rule) -> None:
        self._gpu = GpuCells(grid, dtype, rule)
        self._kernel = load_kernel("life_fused", dtype, _SOURCE)
        comm, width = grid.comm, grid.local_shape[1]
        ghosts, edges = halo.traffic(grid._decomposition, comm.rank, corners=True)
        wraps = np.array([flat_indices(side.pop(comm.rank, []), width) for side in (ghosts, edges)])
        messages = [
            (init, peer, _in_whole_parts(flat_indices(boxes, width)))
            for init, side in ((comm.psend_init, edges), (comm.precv_init, ghosts))
            for peer, boxes in side.items()
        ]
        ends = np.cumsum([0, *(len(places) for _, _, places in messages)]).tolist()
        with self._gpu.stream:
            packed = cupy.zeros(ends[-1], dtype)
            self._parts = [
                init(packed[start : start + len(places)], len(places) // _PART, peer)
                for start, (init, peer, places) in zip(ends, messages, strict=False)
            ]
            ms.match(*self._parts)
            parts = [
                (request.handle, number)
                for request, (_, _, places) in zip(self._parts, messages, strict=True)
                for number in range(len(places) // _PART)
            ]
            self._tables = (
                packed,
                cupy.asarray(np.concatenate([wraps[0, :0], *(each[2] for each in messages)])),
                cupy.asarray(np.array(parts, np.uint64)),
                np.int64(len(parts)),
                np.int64(ends[len(edges)] // _PART),
                cupy.asarray(wraps),
                np.int64(wraps.shape[1]),
                cupy.zeros(1, np.uint64),
            )
        threads = min(_MOST_THREADS, self._kernel.max_threads_per_block)
        sweepers = min(_MOST_SWEEPERS, -(-self._gpu.pair[0].size // threads))
        self._launch = (sweepers + len(parts),), (threads,)
        self._record(grid, self._gpu.pair, self._launch_kernel, ms.Queue(self._gpu.stream), False)

    def _launch_kernel(self, cells: Any, following: Any) -> None:
        self._kernel(*self._launch, (cells, following, *self._gpu.shape_and_rule, *self._tables))
