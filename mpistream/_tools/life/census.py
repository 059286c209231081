"""The random start and the checksum. Both depend on global positions, never on the ranks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

import mpistream as ms
from mpistream._tools.life.game import Block, dead_block

Words = npt.NDArray[np.uint64]

_CELLS_AT_ONCE = 1 << 16


class Census(NamedTuple):
    population: int
    checksum: str


def mix(words: Words) -> Words:
    """Applies one step of the SplitMix64 generator to each word."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _bands(grid: ms.Grid, block: Block) -> Iterator[tuple[Block, Words]]:
    """Yields a few rows at a time, with each cell's row-major index in the whole grid."""
    rows, columns = (np.arange(part.start, part.stop, dtype=np.uint64) for part in grid.owned)
    height = max(1, _CELLS_AT_ONCE // max(1, len(columns)))
    for top in range(0, len(rows), height):
        band = slice(top, top + height)
        yield block[band], rows[band, None] * np.uint64(grid.shape[1]) + columns


def random_block(grid: ms.Grid, seed: int) -> Block:
    """A cell lives if the top bit of mix(index + mix(seed)) is set."""
    block = dead_block(grid)
    offset = mix(np.array([seed % 2**64], np.uint64))
    for cells, indices in _bands(grid, block):
        cells[...] = mix(indices + offset) >> np.uint64(63)
    return block


def take_census(grid: ms.Grid, block: Block) -> Census:
    """Collective. The checksum is the sum of mix(index) over the live cells, modulo 2^64."""
    population = checksum = 0
    for cells, indices in _bands(grid, block):
        live = indices[cells != 0]
        population += live.size
        checksum += int(mix(live).sum(dtype=np.uint64))
    population, checksum = (grid.comm.mpi.allreduce(count) for count in (population, checksum))
    return Census(population, f"{checksum % 2**64:016x}")
