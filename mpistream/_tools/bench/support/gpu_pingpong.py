"""Ping-pong between two GPUs. Each copies what it received into its send buffer, in its stream."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import cupy
import numpy as np

import mpistream as ms
from mpistream._tools.bench.support import gpu_peers
from mpistream._tools.bench.support.racing import Entry, race
from mpistream._tools.bench.support.round_trips import entry, persistent_pair, replayed
from mpistream._tools.bench.support.timing import Run
from mpistream._tools.life.gpu_support import MpiBuffer
from mpistream._tools.tables import Rows


def _taking_turns(
    comm: ms.Comm, stream: Any, send: Callable[[], object], receive: Callable[[], object]
) -> Run:
    first, second = (send, receive) if comm.rank == 0 else (receive, send)

    def run(trips: int) -> None:
        for _ in range(trips):
            first()
            second()
        stream.synchronize()

    return run


def _streamed(comm: ms.Comm, stream: Any, outgoing: Any, incoming: Any, stack: ExitStack) -> Run:
    queue = stack.enter_context(ms.Queue(stream))
    return replayed(comm, queue, cupy.copyto, outgoing, incoming, stack)


def _mpi4py(comm: ms.Comm, stream: Any, outgoing: Any, incoming: Any, stack: ExitStack) -> Run:
    """Synchronizes the stream before each persistent send, as a program on plain MPI must."""
    sent, received = MpiBuffer(outgoing), MpiBuffer(incoming)
    send_request, recv_request = persistent_pair(comm, sent.for_mpi, received.for_mpi, stack)

    def send() -> None:
        sent.before_send(stream)
        send_request.Start()
        send_request.Wait()

    def receive() -> None:
        recv_request.Start()
        recv_request.Wait()
        received.after_receive(stream)
        cupy.copyto(outgoing, incoming)

    return _taking_turns(comm, stream, send, receive)


def _nccl(
    group: Any, comm: ms.Comm, stream: Any, outgoing: Any, incoming: Any, _: ExitStack
) -> Run:
    rest = outgoing.size, cupy.cuda.nccl.NCCL_UINT8, 1 - comm.rank, stream.ptr

    def receive() -> None:
        group.recv(incoming.data.ptr, *rest)
        cupy.copyto(outgoing, incoming)

    return _taking_turns(comm, stream, partial(group.send, outgoing.data.ptr, *rest), receive)


def measure(comm: ms.Comm, sizes: Sequence[int], rounds: int, seconds: float) -> Rows:
    builders: dict[str, Callable[..., Run]] = {"mpi4py": _mpi4py}
    if group := gpu_peers.open_nccl(comm):
        builders["nccl"] = partial(_nccl, group)
    stream = cupy.cuda.Stream(non_blocking=True)
    for size in sizes:
        with stream, ExitStack() as stack:

            def make(build: Callable[..., Run], size: int = size) -> Entry:
                outgoing, incoming = cupy.zeros(size, np.uint8), cupy.zeros(size, np.uint8)
                cupy.copyto(outgoing, incoming)  # This loads the kernel before any wait.
                run = build(comm, stream, outgoing, incoming, stack)
                return entry(comm, outgoing, incoming, run, stream)

            ours = {"mpistream": make(_streamed)}
            peers = {name: partial(make, build) for name, build in builders.items()}
            timings = race(comm, f"the ping-pong of {size} bytes", ours, peers, rounds, seconds)
        ratios = timings.ratios(*(f"mpistream/{baseline}" for baseline in peers))
        yield {"bytes": size} | timings.times([*ours, *peers], divisor=2) | ratios
