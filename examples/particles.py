"""Particles that migrate between the blocks of a grid: mpiexec -n 4 python examples/particles.py

Each rank exchanges particles only with the blocks around its own. A kernel counts how many go to
each, and the exchange reads those counts in the stream, so every step is a replay of one graph.
"""

import itertools

import numpy as np

import mpistream as ms

SIDE, PARTICLES, STEPS = 64, 2000, 50

comm, queue = ms.Comm(), ms.Queue()
grid = ms.Grid(comm, (SIDE, SIDE), periodic=True)
around = itertools.product(*[(at - 1, at, at + 1) for at in grid.coords])
peers = sorted({int(np.ravel_multi_index(block, grid.dims, mode="wrap")) for block in around})


def owners(particles):
    blocks = [np.searchsorted(grid.cuts[axis], particles[:, axis], "right") - 1 for axis in (0, 1)]
    return np.ravel_multi_index(blocks, grid.dims, mode="wrap")


def move(particles):
    particles[:, :2] = (particles[:, :2] + particles[:, 2:]) % SIDE


def move_and_pack():
    own = particles[: arrived.sum()]
    move(own)
    destinations = np.searchsorted(peers, owners(own))  # Those that stay are sent to this rank.
    outgoing[: len(own)] = own[np.argsort(destinations)]
    leaving[:] = np.bincount(destinations, minlength=len(peers))


# A row is a position and a velocity, of less than one cell in a step.
everywhere = np.random.default_rng(0).uniform([0, 0, -1, -1], [SIDE, SIDE, 1, 1], (PARTICLES, 4))
particles, outgoing = np.zeros((2, PARTICLES, 4))
leaving, arrived = np.zeros((2, len(peers)), np.int64)
first = everywhere[owners(everywhere) == comm.rank]
particles[: len(first)], arrived[0] = first, len(first)

migration = comm.alltoallv_init(
    outgoing, particles, send_counts=leaving, recv_counts=arrived, peers=peers
)
ms.match(migration)
with queue.record() as step:
    queue.enqueue_kernel(move_and_pack)
    queue.enqueue(migration)
queue.enqueue_graph(step, times=STEPS)
queue.synchronize()

for _ in range(STEPS):
    move(everywhere)
expected = everywhere[owners(everywhere) == comm.rank]
assert sorted(particles[: arrived.sum()].tolist()) == sorted(expected.tolist())
if comm.rank == 0:
    print(f"after {STEPS} steps on {comm.size} ranks, each has the particles of its block")
