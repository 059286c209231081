"""Poisson's equation, by conjugate gradients with a multigrid cycle as the preconditioner. One
graph runs until it has converged, and its exact sums give the same bits on any number of ranks.

mpiexec -n 4 python examples/multigrid.py
"""

import zlib

import numba
import numpy as np
from numpy.typing import NDArray

import mpistream as ms

Array = NDArray[np.float64]
SHAPE, TOLERANCE, MOST_ITERATIONS = (96, 80), 1e-10, 200
WEIGHT = 0.2  # of damped Jacobi


@numba.njit(inline="always")
def laplacian(u: Array, i: int, j: int) -> float:
    """In the kernels, (i, j) counts the block's own cells, and the fields have ghost cells."""
    return 4 * u[i + 1, j + 1] - u[i, j + 1] - u[i + 2, j + 1] - u[i + 1, j] - u[i + 1, j + 2]


@numba.njit
def presmooth(t: Array, r: Array) -> None:
    """t is the residual that is left after one sweep from zero."""
    for i in range(r.shape[0] - 2):
        for j in range(r.shape[1] - 2):
            t[i + 1, j + 1] = r[i + 1, j + 1] - WEIGHT * laplacian(r, i, j)


@numba.njit
def restrict(coarse: Array, t: Array, odd_i: bool, odd_j: bool) -> None:
    """A block that begins at an odd cell shares its first coarse cell with the block before it."""
    for i in range(coarse.shape[0] - 2):
        a, b = t[2 * i + 1 + odd_i, 1 + odd_j :], t[2 * i + 2 + odd_i, 1 + odd_j :]
        for j in range(coarse.shape[1] - 2):
            coarse[i + 1, j + 1] = (a[2 * j] + a[2 * j + 1]) + (b[2 * j] + b[2 * j + 1])


@numba.njit
def prolong(t: Array, r: Array, coarse: Array, odd_i: bool, odd_j: bool) -> None:
    for i in range(r.shape[0] - 2):
        for j in range(r.shape[1] - 2):
            above = coarse[(i + 2 - odd_i) >> 1, (j + 2 - odd_j) >> 1]
            t[i + 1, j + 1] = WEIGHT * r[i + 1, j + 1] + above


@numba.njit
def postsmooth(z: Array, t: Array, r: Array) -> None:
    for i in range(r.shape[0] - 2):
        for j in range(r.shape[1] - 2):
            z[i + 1, j + 1] = t[i + 1, j + 1] + WEIGHT * (r[i + 1, j + 1] - laplacian(t, i, j))


@numba.njit
def multiply(terms: Array, a: Array, b: Array) -> None:
    for i in range(terms.shape[0]):
        for j in range(terms.shape[1]):
            terms[i, j] = a[i + 1, j + 1] * b[i + 1, j + 1]


@numba.njit
def turn(p: Array, z: Array, rz: Array, old_rz: Array, goal: Array, done: Array) -> None:
    """Takes the next direction. In the first iteration, old_rz is infinite."""
    goal[0] = TOLERANCE**2 * rz[0] if old_rz[0] == np.inf else goal[0]
    keep, old_rz[0], done[0] = rz[0] / old_rz[0], rz[0], rz[0] <= goal[0]
    for i in range(p.shape[0] - 2):
        for j in range(p.shape[1] - 2):
            p[i + 1, j + 1] = z[i + 1, j + 1] + keep * p[i + 1, j + 1]


@numba.njit
def apply(q: Array, terms: Array, p: Array) -> None:
    for i in range(q.shape[0]):
        for j in range(q.shape[1]):
            q[i, j] = laplacian(p, i, j)
            terms[i, j] = p[i + 1, j + 1] * q[i, j]


@numba.njit
def advance(x: Array, r: Array, p: Array, q: Array, rz: Array, pq: Array) -> None:
    step = rz[0] / pq[0] if pq[0] else 0.0
    for i in range(q.shape[0]):
        for j in range(q.shape[1]):
            x[i + 1, j + 1] += step * p[i + 1, j + 1]
            r[i + 1, j + 1] -= step * q[i, j]


class Level:
    """One grid of the cycle, which makes z from r. It holds the coarser levels."""

    def __init__(self, grid: ms.Grid) -> None:
        self.r, self.t, self.z = grid.zeros(), grid.zeros(), grid.zeros()
        self.halos = [grid.halo_init(field) for field in (self.r, self.t, self.z)]
        ms.match(*self.halos)
        self.odd = [part.start % 2 == 1 for part in grid.owned]
        self.coarse = Level(grid.coarsened()) if max(grid.shape) > 1 else None

    def enqueue_cycle(self, queue: ms.Queue) -> None:
        r, t, coarse = self.r, self.t, self.coarse
        if coarse is not None:
            queue.enqueue(self.halos[0])
            queue.enqueue_kernel(presmooth, t, r)
            queue.enqueue(self.halos[1])
            queue.enqueue_kernel(restrict, coarse.r, t, *self.odd)
            coarse.enqueue_cycle(queue)
            queue.enqueue(coarse.halos[2])
            queue.enqueue_kernel(prolong, t, r, coarse.z, *self.odd)
            queue.enqueue(self.halos[1])
        queue.enqueue_kernel(postsmooth, self.z, t, r)


class Poisson:
    def __init__(self, comm: ms.Comm, queue: ms.Queue, shape: tuple[int, int]) -> None:
        self.queue = queue
        self.grid = grid = ms.Grid(comm, shape, periodic=False)  # ghosts beyond the walls stay zero
        top = Level(grid)
        self.x, self.r, self.p, z = x, r, p, _ = grid.zeros(), top.r, grid.zeros(), top.z
        q, terms = np.zeros((2, *x[grid.block].shape))
        rz, self.old_rz, pq, goal = np.zeros((4, 1))
        self.done = np.zeros(1, bool)
        halo = grid.halo_init(p, corners=False)
        sum_rz, sum_pq = comm.exact_sum_init(terms, rz), comm.exact_sum_init(terms, pq)
        ms.match(halo, sum_rz, sum_pq)
        with queue.record() as self.iteration:
            top.enqueue_cycle(queue)
            queue.enqueue_kernel(multiply, terms, r, z)
            queue.enqueue(sum_rz)
            queue.enqueue_kernel(turn, p, z, rz, self.old_rz, goal, self.done)
            queue.enqueue(halo)
            queue.enqueue_kernel(apply, q, terms, p)
            queue.enqueue(sum_pq)
            queue.enqueue_kernel(advance, x, r, p, q, rz, pq)

    def solve(self, b: Array) -> None:
        """Takes this rank's block of the right-hand side, and leaves the solution in `x`."""
        self.r[self.grid.block] = b
        self.x[:], self.p[:], self.old_rz[:], self.done[:] = 0, 0, np.inf, False
        self.queue.enqueue_graph(self.iteration, MOST_ITERATIONS, until=self.done)
        self.queue.synchronize()
        if not self.done[0]:
            raise ArithmeticError(f"no convergence in {MOST_ITERATIONS} iterations")


if __name__ == "__main__":
    b = np.random.default_rng(0).random(SHAPE)
    with ms.Comm() as comm, ms.Queue() as queue:
        poisson = Poisson(comm, queue, SHAPE)
        poisson.solve(b[poisson.grid.owned])
        if (x := poisson.grid.collect(poisson.x)) is not None:
            u = np.pad(x, 1)
            found = 4 * x - u[:-2, 1:-1] - u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:]
            np.testing.assert_allclose(found, b, atol=1e-6)
            print(f"Multigrid on {comm.size} ranks: bits {zlib.crc32(x):08x}")
