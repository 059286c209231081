"""What the ping-pongs on the host and on GPUs have in common."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools.bench.support import compiled
from mpistream._tools.bench.support.racing import Entry
from mpistream._tools.bench.support.timing import Run


def replayed(
    comm: ms.Comm,
    queue: ms.Queue,
    echo: Callable[[Any, Any], object],
    outgoing: Any,
    incoming: Any,
    stack: ExitStack,
) -> Run:
    """Returns mpistream's run, which makes its calls in the same order as the C loop over MPI."""
    send = stack.enter_context(comm.send_init(outgoing, 1 - comm.rank))
    recv = stack.enter_context(comm.recv_init(incoming, 1 - comm.rank))
    ms.match(send, recv)
    with queue.record() as ping:
        queue.enqueue(recv, send)
        queue.enqueue_kernel(echo, outgoing, incoming)
    with queue.record() as first:
        queue.enqueue(recv)
        queue.enqueue_kernel(echo, outgoing, incoming)

    def run(trips: int) -> None:
        if comm.rank == 0:
            queue.enqueue_graph(ping, times=trips)
        else:
            queue.enqueue_graph(first)
            queue.enqueue_graph(ping, times=trips - 1)
            queue.enqueue(send)
        queue.synchronize()

    return run


def in_turn(rank: int, send: list[compiled.Call], recv: list[compiled.Call]) -> Run:
    return compiled.loop(*(send + recv if rank == 0 else recv + send))


def persistent_pair(comm: ms.Comm, outgoing: Any, incoming: Any, stack: ExitStack) -> list[Any]:
    """Returns mpi4py's persistent send to the other rank, and its receive."""
    peer = 1 - comm.rank
    pair = [comm.mpi.Send_init(outgoing, peer), comm.mpi.Recv_init(incoming, peer)]
    for request in pair:
        stack.callback(request.Free)
    return pair


def entry(comm: ms.Comm, outgoing: Any, incoming: Any, run: Run, stream: Any = None) -> Entry:
    """Rank 0's bytes must reach rank 1, and come back. GPU arrays need `stream`."""

    def is_right() -> bool:
        message = np.random.default_rng(outgoing.size).integers(1, 256, outgoing.size, np.uint8)
        given = message if comm.rank == 0 else np.zeros_like(message)
        incoming.fill(0)
        if stream is None:
            outgoing[:] = given
        else:
            outgoing.set(given)
            stream.synchronize()
        comm.mpi.Barrier()
        run(3)
        return bool(np.array_equal(incoming if stream is None else incoming.get(), message))

    return Entry(run, is_right)
