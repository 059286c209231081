"""The cost of a start and a wait from Python, with no graph: two ranks swap eight bytes."""

from collections.abc import Iterator

import numpy as np
from mpi4py import MPI

import mpistream as ms
from mpistream._tools.bench.timing import interleave, require


def measure(comm: ms.Comm, rounds: int, seconds: float) -> Iterator[dict[str, float]]:
    peer = 1 - comm.rank
    outgoing, ours, theirs = np.full(1, comm.rank + 1), np.zeros(1, int), np.zeros(1, int)
    send, recv = comm.send_init(outgoing, peer), comm.recv_init(ours, peer)
    ms.match(send, recv)
    queue = ms.Queue()
    mpi_send, mpi_recv = comm.mpi.Send_init(outgoing, peer), comm.mpi.Recv_init(theirs, peer)

    def enqueued(swaps: int) -> None:
        for _ in range(swaps):
            queue.enqueue_start(recv)
            queue.enqueue_start(send)
            queue.enqueue_wait(send)
            queue.enqueue_wait(recv)
        queue.synchronize()

    def synchronized(swaps: int) -> None:
        for _ in range(swaps):
            queue.enqueue_start(recv, send)
            queue.enqueue_wait()
            queue.synchronize()

    def mpi4py(swaps: int) -> None:
        for _ in range(swaps):
            mpi_recv.Start()
            mpi_send.Start()
            mpi_send.Wait()
            mpi_recv.Wait()

    runs = {"enqueued": enqueued, "synchronized": synchronized, "mpi4py": mpi4py}
    timings = interleave(comm.mpi, runs, rounds, seconds)
    require(comm.mpi, ours[0] == theirs[0] == peer + 1, "the swap")
    for request in (mpi_send, mpi_recv):
        MPI.Request.Free(request)
    yield {f"{name}_us": timings.microseconds(name) for name in runs} | {
        f"{name}/mpi4py": timings.ratio(name, "mpi4py") for name in ("enqueued", "synchronized")
    }
