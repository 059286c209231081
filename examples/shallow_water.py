"""Waves in a closed basin, on Arakawa's C grid: the height lies at the cells' centres, and
each velocity on their faces. The run stops half way, and other ranks go on from its checkpoint.

mpiexec -n 4 python examples/shallow_water.py
"""

import tempfile
import zlib
from pathlib import Path

import numba
import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

import mpistream as ms

Array = NDArray[np.float64]
SHAPE, STEPS, COURANT = (90, 70), 400, 0.5


@numba.njit
def accelerate(h: Array, u: Array, v: Array, has_wall_i: bool, has_wall_j: bool) -> None:
    """u and v lie on the lower faces of h's cells. Those in the far walls are never reached."""
    for i in range(h.shape[0] - 2):
        for j in range(h.shape[1] - 2):
            u[i + 1, j + 1] -= COURANT * (h[i + 1, j + 1] - h[i, j + 1])
            v[i + 1, j + 1] -= COURANT * (h[i + 1, j + 1] - h[i + 1, j])
    if has_wall_i:
        u[1, :] = 0
    if has_wall_j:
        v[:, 1] = 0


@numba.njit
def flow(h: Array, u: Array, v: Array) -> None:
    for i in range(h.shape[0] - 2):
        for j in range(h.shape[1] - 2):
            outflow = (u[i + 2, j + 1] - u[i + 1, j + 1]) + (v[i + 1, j + 2] - v[i + 1, j + 1])
            h[i + 1, j + 1] -= COURANT * outflow


class Basin:
    def __init__(self, comm: ms.Comm, queue: ms.Queue, shape: tuple[int, int]) -> None:
        cells = ms.Grid(comm, shape, periodic=False)
        self.grids = {"h": cells, "u": cells.staggered(0), "v": cells.staggered(1)}
        self.fields = {name: grid.zeros() for name, grid in self.grids.items()}
        h, u, v = self.fields.values()
        heights = cells.halo_init(h, corners=False)
        speeds = cells.halo_init((self.grids["u"], u), (self.grids["v"], v), corners=False)
        ms.match(heights, speeds)
        walls = [part.start == 0 < part.stop for part in cells.owned]
        with queue.record() as self.step:
            queue.enqueue(heights)
            queue.enqueue_kernel(accelerate, h, u, v, *walls)
            queue.enqueue(speeds)
            queue.enqueue_kernel(flow, h, u, v)
        h[cells.block] = drop(shape)[cells.owned]

    def save(self, folder: Path) -> None:
        for name, grid in self.grids.items():
            grid.save(folder / f"{name}.npy", self.fields[name])  # it waits for the queued steps

    def load(self, folder: Path) -> None:
        for name, grid in self.grids.items():
            grid.load(folder / f"{name}.npy", self.fields[name])


def drop(shape: tuple[int, int]) -> Array:
    i, j = np.ogrid[: shape[0], : shape[1]]
    return 1 / (1 + ((i - shape[0] / 3) ** 2 + (j - shape[1] / 4) ** 2) / 20) ** 2


def run(mpi: MPI.Intracomm, folder: Path, steps: int) -> None:
    """Goes on from the folder's checkpoint, if it has one, and leaves a new one."""
    with ms.Comm(mpi) as comm, ms.Queue() as queue:
        basin = Basin(comm, queue, SHAPE)
        if (folder / "h.npy").exists():
            basin.load(folder)
        queue.enqueue_graph(basin.step, times=steps)
        basin.save(folder)


def run_serially(shape: tuple[int, int], steps: int) -> Array:
    h, u, v = drop(shape), np.zeros(np.add(shape, (1, 0))), np.zeros(np.add(shape, (0, 1)))
    for _ in range(steps):
        u[1:-1] -= COURANT * np.diff(h, axis=0)
        v[:, 1:-1] -= COURANT * np.diff(h, axis=1)
        h -= COURANT * (np.diff(u, axis=0) + np.diff(v, axis=1))
    return h


if __name__ == "__main__":
    world = MPI.COMM_WORLD
    with tempfile.TemporaryDirectory(dir=".") as own:  # on a cluster, all nodes must see it
        folder, fewer = Path(world.bcast(own)), max(1, world.size - 1)
        run(world, folder, STEPS // 2)
        if remaining := world.Split(0 if world.rank < fewer else MPI.UNDEFINED):
            run(remaining, folder, STEPS - STEPS // 2)
        if world.rank == 0:
            h = np.load(folder / "h.npy")
            np.testing.assert_array_equal(h, run_serially(SHAPE, STEPS))
            print(f"Shallow water on {world.size} ranks, then on {fewer}: bits {zlib.crc32(h):08x}")
