"""Jacobi iteration for Poisson's equation in a box, with halos overlapped with the sweep.

mpiexec -n 4 python examples/jacobi3d.py
"""

import numba
import numpy as np
from numpy.typing import NDArray

import mpistream as ms

Field = NDArray[np.float64]
SHAPE, SWEEPS = (48, 40, 32), 200


@numba.njit
def relax(new: Field, u: Field, f: Field, box: tuple[slice, ...]) -> None:
    x, y, z = box
    for i in range(x.start, x.stop):
        for j in range(y.start, y.stop):
            for k in range(z.start, z.stop):
                around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                new[i, j, k] = (around + u[i, j, k - 1] + u[i, j, k + 1] + f[i, j, k]) / 6


def solve(comm: ms.Comm, source: Field | None) -> Field | None:
    grid = ms.Grid(comm, SHAPE, periodic=False)  # ghost cells beyond the walls stay zero
    u, v, f = grid.zeros(), grid.zeros(), grid.zeros()
    grid.distribute(source, f)
    halo_u, halo_v = grid.halo_init(u, corners=False), grid.halo_init(v, corners=False)
    ms.match(halo_u, halo_v)

    with ms.Queue() as queue:
        with queue.record() as two_sweeps:
            for halo, old, new in ((halo_u, u, v), (halo_v, v, u)):
                queue.enqueue_start(halo)
                queue.enqueue_kernel(relax, new, old, f, grid.inner)  # while the faces travel
                queue.enqueue_wait(halo)
                for part in grid.shell:
                    queue.enqueue_kernel(relax, new, old, f, part)
        queue.enqueue_graph(two_sweeps, times=SWEEPS // 2)
    return grid.collect(u)


def solve_serially(source: Field) -> Field:
    u, inside = np.pad(np.zeros(SHAPE), 1), np.s_[1:-1, 1:-1, 1:-1]
    for _ in range(SWEEPS):
        around = sum(np.roll(u, shift, axis)[inside] for axis in range(3) for shift in (1, -1))
        u[inside] = (around + source) / 6
    return u[inside]


if __name__ == "__main__":
    comm = ms.Comm()
    source = np.random.default_rng(0).random(SHAPE) if comm.rank == 0 else None
    solution = solve(comm, source)
    if source is not None and solution is not None:
        np.testing.assert_allclose(solution, solve_serially(source), rtol=1e-12)
        print(f"{SWEEPS} sweeps on {comm.size} ranks: equal to the serial result")
