"""Bruck's all-gather, as a schedule of your own: mpiexec -n 3 python examples/bruck.py

It takes ceil(log2 size) rounds of messages for any number of ranks. docs/schedules.md explains it.
"""

import numpy as np

import mpistream as ms


def bruck(rank, size, n):
    """This rank's part in gathering n elements from each."""
    s = ms.schedules.Schedule(rank, size, input=n, output=size * n)
    blocks = s.scratch(size * n)  # block k is that of rank + k
    s.copy(blocks[:n], s.input)
    held = 1
    while held < size:
        more = min(held, size - held)
        s.next_round()
        s.send(blocks[: more * n], (rank - held) % size)
        s.recv(blocks[held * n : (held + more) * n], (rank + held) % size)
        held += more
    s.next_round()
    s.copy(s.output[rank * n :], blocks[: (size - rank) * n])
    s.copy(s.output[: rank * n], blocks[(size - rank) * n :])
    return s


comm, queue, n = ms.Comm(), ms.Queue(), 1000
ms.schedules.verify([bruck(rank, comm.size, n) for rank in range(comm.size)], "allgather")

mine, gathered = np.arange(n) + comm.rank * n, comm.zeros(comm.size * n, int)
gather = comm.schedule_init(bruck(comm.rank, comm.size, n), mine, gathered)
ms.match(gather)
queue.enqueue(gather)
queue.synchronize()

np.testing.assert_array_equal(gathered, np.arange(comm.size * n))
if comm.rank == 0:
    print(f"Bruck's all-gather is proved and has run on {comm.size} ranks")
