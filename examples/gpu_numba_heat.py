"""Heat on a ring, with a Numba CUDA kernel: mpiexec -n 2 python examples/gpu_numba_heat.py"""

import numpy as np
from numba import cuda

import mpistream as ms

CELLS, STEPS, THREADS = 1 << 16, 1000, 256


@cuda.jit
def diffuse(u, following):
    i = cuda.grid(1) + 1
    if i < u.size - 1:
        following[i] = (u[i - 1] + 2 * u[i] + u[i + 1]) / 4


ms.select_gpu()
comm = ms.Comm()
grid = ms.Grid(comm, CELLS)
stream = cuda.stream()
queue = ms.Queue(stream)

like = cuda.device_array(1, stream=stream)
u, v = grid.zeros(like=like), grid.zeros(like=like)
launch = diffuse[grid.local_shape[0] // THREADS + 1, THREADS, stream]
launch(u, v)  # loading a kernel waits for the GPU, so do it before any wait is enqueued

start = np.random.default_rng(0).random(CELLS)
grid.distribute(start, u)
halos = grid.halo_init(u), grid.halo_init(v)
ms.match(*halos)

with queue.record() as two_steps:
    for halo, fields in zip(halos, [(u, v), (v, u)], strict=True):
        queue.enqueue(halo)
        queue.enqueue_kernel(launch, *fields)
queue.enqueue_graph(two_steps, times=STEPS // 2)
queue.synchronize()

result = grid.collect(u)
if comm.rank == 0:
    for _ in range(STEPS):
        start = (np.roll(start, 1) + 2 * start + np.roll(start, -1)) / 4
    np.testing.assert_allclose(result, start)
    print(f"{STEPS} steps on {comm.size} ranks equal the serial result")
