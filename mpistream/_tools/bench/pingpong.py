"""Ping-pong between two ranks. Each copies what it received into its send buffer."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import compiled, job, pingpong_limits
from mpistream._tools.bench.support.racing import Entry, race
from mpistream._tools.bench.support.round_trips import entry, in_turn, persistent_pair, replayed
from mpistream._tools.bench.support.timing import Run
from mpistream._tools.life.game import DEVICES
from mpistream._tools.life.gpu_support import mpi_knows_gpus
from mpistream._tools.tables import Row, Rows

Bytes = np.ndarray[Any, Any]

_LEGEND = """\
One-way time of a ping-pong between two ranks, replayed from a graph.
  direct  mpistream, comm.zeros buffers    mpi_c   the faster of blocking and persistent MPI, from C
  numpy   mpistream, ordinary arrays       mpi4py  persistent MPI, from Python
  limit   the fastest of six ways with bare copies and flags, on one node"""
_ON_GPUS = """\
One-way time of a ping-pong between two GPUs.
  mpistream  replayed from a graph    nccl  send and receive in the stream, where it can run
  mpi4py     synchronize the stream, then persistent MPI, which {}"""
_SAMPLE_SECONDS = 0.01


def _streamed(comm: ms.Comm, outgoing: Bytes, incoming: Bytes, stack: ExitStack) -> Run:
    from mpistream._tools.bench.support.copies import copy

    return replayed(comm, stack.enter_context(ms.Queue()), copy, outgoing, incoming, stack)


def _blocking(comm: ms.Comm, outgoing: Bytes, incoming: Bytes, _: ExitStack) -> Run:
    from mpistream._runtime.mpi import MPI

    envelope = outgoing.size, MPI.BYTE, 1 - comm.rank, 0, comm.mpi
    recv = compiled.mpi("Recv", incoming, *envelope, np.zeros(8, np.uint64))
    send = compiled.mpi("Send", outgoing, *envelope)
    return in_turn(comm.rank, [send], [recv, compiled.copy(outgoing, incoming)])


def _persistent(comm: ms.Comm, outgoing: Bytes, incoming: Bytes, stack: ExitStack) -> Run:
    """Each receive is posted before the send that provokes its message."""
    send, recv = persistent_pair(comm, outgoing, incoming, stack)
    sending = compiled.start(send), compiled.wait(send)
    receiving = compiled.wait(recv), compiled.copy(outgoing, incoming)
    ping = compiled.loop(compiled.start(recv), *sending, *receiving)
    first, last = compiled.loop(compiled.start(recv), *receiving), compiled.loop(*sending)
    return ping if comm.rank == 0 else lambda trips: (first(1), ping(trips - 1), last(1))


def _mpi4py(comm: ms.Comm, outgoing: Bytes, incoming: Bytes, stack: ExitStack) -> Run:
    send, recv = persistent_pair(comm, outgoing, incoming, stack)

    def ping(trips: int) -> None:
        for _ in range(trips):
            recv.Start()
            send.Start()
            send.Wait()
            recv.Wait()
            outgoing[:] = incoming

    def run(trips: int) -> None:
        if comm.rank == 0:
            ping(trips)
            return
        recv.Start()
        recv.Wait()
        outgoing[:] = incoming
        ping(trips - 1)
        send.Start()
        send.Wait()

    return run


def _row(comm: ms.Comm, size: int, rounds: int) -> Row:
    with ExitStack() as stack:

        def build(make: Callable[..., Run], zeros: Any = np.zeros) -> Entry:
            outgoing, incoming = zeros(size, np.uint8), zeros(size, np.uint8)
            return entry(comm, outgoing, incoming, make(comm, outgoing, incoming, stack))

        ours = {"direct": build(_streamed, comm.zeros), "numpy": build(_streamed)}
        if comm._open_context().is_one_host:
            ours |= pingpong_limits.limits(comm, size)
        makers = {"blocking": _blocking, "persistent": _persistent, "mpi4py": _mpi4py}
        peers = {name: partial(build, make) for name, make in makers.items()}
        timings = race(comm, f"the ping-pong of {size} bytes", ours, peers, rounds, _SAMPLE_SECONDS)

    timings = timings.with_fastest(mpi_c=("blocking", "persistent"), limit=pingpong_limits.METHODS)
    limit = ["limit"] if "limit" in timings.samples else []
    times = timings.times(["direct", "numpy", "mpi_c", "mpi4py", *limit], divisor=2)
    ratios = "direct/mpi_c", "numpy/mpi_c", "numpy/mpi4py", *(f"direct/{one}" for one in limit)
    return {"bytes": size} | times | timings.ratios(*ratios)


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    if options.device == "host":
        return (_row(comm, size, options.rounds) for size in options.sizes)
    from mpistream._tools.bench.support import gpu_pingpong

    return gpu_pingpong.measure(comm, options.sizes, options.rounds, _SAMPLE_SECONDS)


def _gpu_legend() -> str:
    return _ON_GPUS.format("is GPU-aware" if mpi_knows_gpus() else "needs host staging")


def add_parser(benchmarks: Any) -> None:
    summary = "latency and bandwidth"
    parser = job.add_parser(benchmarks, "pingpong", summary, _LEGEND, _measure, ranks=2)
    parser.set_defaults(gpu_legend=_gpu_legend)
    parser.add_argument("--device", choices=DEVICES, default="host", help="of the buffers")
    parser.option("--sizes", parsing.sizes, "8,128,1K,16K,128K,512K,16M", "message sizes in bytes")
