"""The cost of a start and a wait from Python, with no graph: two ranks swap eight bytes."""

import argparse
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools.bench.support import job
from mpistream._tools.bench.support.timing import interleave, require
from mpistream._tools.tables import Rows

_LEGEND = """\
Two ranks swap 8 bytes, with two starts and two waits from Python and no graph.
  enqueued      mpistream, one synchronize at the end    mpi4py  Start and Wait
  synchronized  mpistream, synchronize after each swap"""
_SAMPLE_SECONDS = 0.04


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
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
    timings = interleave(comm.mpi, runs, options.rounds, _SAMPLE_SECONDS)
    require(comm.mpi, ours[0] == theirs[0] == peer + 1, "the swap")
    mpi_send.Free()
    mpi_recv.Free()
    yield timings.times(runs) | timings.ratios("enqueued/mpi4py", "synchronized/mpi4py")


def add_parser(benchmarks: Any) -> None:
    job.add_parser(benchmarks, "calls", "starts and waits from Python", _LEGEND, _measure, ranks=2)
