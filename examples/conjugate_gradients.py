"""Conjugate gradients for Poisson's equation. An iteration, with its halo exchange and its two dot
products, is one graph, which the queue replays until it has converged.

mpiexec -n 4 python examples/conjugate_gradients.py
"""

import numba
import numpy as np
from numpy.typing import NDArray

import mpistream as ms

Array = NDArray[np.float64]
SHAPE, MOST_ITERATIONS, TOLERANCE = (96, 80), 10_000, 1e-13


@numba.njit
def multiply(p: Array, q: Array, pq: Array) -> None:
    """q = Ap, and this rank's part of p.q. Only p has ghost cells."""
    pq[0] = 0
    for i, j in np.ndindex(q.shape):
        centre = p[i + 1, j + 1]
        q[i, j] = 4 * centre - p[i, j + 1] - p[i + 2, j + 1] - p[i + 1, j] - p[i + 1, j + 2]
        pq[0] += centre * q[i, j]


@numba.njit
def advance(x: Array, r: Array, p: Array, q: Array, pq: Array, rr: Array, old_rr: Array) -> None:
    step = rr[0] / pq[0]
    old_rr[0], rr[0] = rr[0], 0
    for i, j in np.ndindex(x.shape):
        x[i, j] += step * p[i + 1, j + 1]
        r[i, j] -= step * q[i, j]
        rr[0] += r[i, j] ** 2


@numba.njit
def turn(p: Array, r: Array, rr: Array, old_rr: Array, goal: float, done: Array) -> None:
    keep = rr[0] / old_rr[0]
    done[0] = rr[0] <= goal  # every rank has the same bits, so all stop together
    for i, j in np.ndindex(r.shape):
        p[i + 1, j + 1] = r[i, j] + keep * p[i + 1, j + 1]


def solve(comm: ms.Comm, b: Array) -> Array | None:
    grid = ms.Grid(comm, b.shape, periodic=False)  # ghost cells beyond the walls stay zero
    p, r = grid.zeros(), b[grid.owned].copy()
    p[grid.block] = r
    x, q = np.zeros_like(r), np.zeros_like(r)
    pq, rr, old_rr = np.zeros(1), np.array([comm.mpi.allreduce(np.vdot(r, r))]), np.zeros(1)
    goal = TOLERANCE**2 * rr[0]
    done = rr <= goal
    halo = grid.halo_init(p, corners=False)
    sum_pq, sum_rr = comm.allreduce_init(pq, pq), comm.allreduce_init(rr, rr)
    ms.match(halo, sum_pq, sum_rr)

    with ms.Queue() as queue:
        with queue.record() as iteration:
            queue.enqueue(halo)
            queue.enqueue_kernel(multiply, p, q, pq)
            queue.enqueue(sum_pq)
            queue.enqueue_kernel(advance, x, r, p, q, pq, rr, old_rr)
            queue.enqueue(sum_rr)
            queue.enqueue_kernel(turn, p, r, rr, old_rr, goal, done)
        queue.enqueue_graph(iteration, MOST_ITERATIONS, until=done)
    p[grid.block] = x
    return grid.collect(p)


def solve_serially(b: Array) -> Array:
    """Directly, in the eigenvectors of the second difference along each axis."""
    (s, u), (t, v) = (np.linalg.eigh(2 * np.eye(n) - np.eye(n, k=-1)) for n in b.shape)
    return u @ (u.T @ b @ v / np.add.outer(s, t)) @ v.T


if __name__ == "__main__":
    comm = ms.Comm()
    b = np.random.default_rng(0).random(SHAPE)
    if (solution := solve(comm, b)) is not None:
        np.testing.assert_allclose(solution, solve_serially(b), rtol=1e-9)
        print(f"Conjugate gradients on {comm.size} ranks: equal to the serial solution")
