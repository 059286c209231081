"""Diffusion on an unstructured mesh: mpiexec -n 3 python examples/unstructured.py

Each rank owns some vertices, and the edges that start at them. A step gathers the ghost vertices,
adds each edge's flux to both its ends, and returns the ghosts' share to their owners.
"""

import numba
import numpy as np

import mpistream as ms

VERTICES, EDGES, STEPS = 2000, 6000, 100


@numba.njit
def add_fluxes(u, change, edges):
    change[:] = 0
    for a, b in edges:
        flux = 0.02 * (u[b] - u[a])
        change[a] += flux
        change[b] -= flux


@numba.njit
def update(u, change):
    u += change


comm = ms.Comm()
random = np.random.default_rng(0)  # a real code reads only its own part of the mesh
all_edges, start = random.integers(VERTICES, size=(EDGES, 2)), random.random(VERTICES)
owner = random.integers(comm.size, size=VERTICES)


def needed(reader, of):
    """The vertices of one rank that another's edges reach."""
    ends = np.unique(all_edges[owner[all_edges[:, 0]] == reader, 1])
    return ends[owner[ends] == of]


others = [rank for rank in range(comm.size) if rank != comm.rank]
own = np.flatnonzero(owner == comm.rank)
vertices = np.concatenate([own, *(needed(comm.rank, rank) for rank in others)])
local = np.empty(VERTICES, int)
local[vertices] = np.arange(len(vertices))
edges = local[all_edges[owner[all_edges[:, 0]] == comm.rank]]
u, change = start[vertices], np.zeros(len(vertices))

mesh = ms.Mesh(
    comm,
    shared={rank: local[needed(rank, comm.rank)] for rank in others},
    ghosts={rank: local[needed(comm.rank, rank)] for rank in others},
)
gather, scatter = mesh.halo_init(u), mesh.halo_reduce_init(change)
ms.match(gather, scatter)

queue = ms.Queue()
with queue.record() as step:
    queue.enqueue(gather)
    queue.enqueue_kernel(add_fluxes, u, change, edges)
    queue.enqueue(scatter)
    queue.enqueue_kernel(update, u, change)
queue.enqueue_graph(step, times=STEPS)
queue.synchronize()

serial_change = np.zeros(VERTICES)
for _ in range(STEPS):
    add_fluxes(start, serial_change, all_edges)
    update(start, serial_change)
np.testing.assert_allclose(u[: len(own)], start[own])
if comm.rank == 0:
    print(f"{STEPS} steps on {comm.size} ranks equal the serial result")
