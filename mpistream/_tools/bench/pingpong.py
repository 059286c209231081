"""Ping-pong between two ranks. Each copies what it received into its send buffer."""

import argparse
import os
from contextlib import ExitStack
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._base import memfd
from mpistream._base.native import ffi, lib
from mpistream._tools import parsing
from mpistream._tools.bench.support import job
from mpistream._tools.bench.support.round_trips import check, persistent_pair, replayed
from mpistream._tools.bench.support.timing import Run, interleave
from mpistream._tools.life.game import DEVICES
from mpistream._tools.life.gpu_support import mpi_knows_gpus
from mpistream._tools.tables import Row, Rows

Bytes = np.ndarray[Any, Any]

_LEGEND = """\
One-way time of a ping-pong between two ranks, replayed from a graph.
  direct  mpistream, comm.zeros buffers    mpi_c   persistent MPI, called from C
  numpy   mpistream, ordinary arrays       mpi4py  persistent MPI, called from Python
  limit   a bare copy and a flag, on one node"""
_ON_GPUS = """\
One-way time of a ping-pong between two GPUs.
  mpistream  replayed from a graph    nccl  send and receive in the stream, where it can run
  mpi4py     synchronize the stream, then persistent MPI, which {}"""
_SAMPLE_SECONDS = 0.01
_PAGE = 4096


def _pointer(array: Bytes) -> Any:
    return ffi.cast("void*", array.ctypes.data)


def _c_buffers(rank: int, outgoing: Bytes, incoming: Bytes) -> Any:
    return ffi.new(
        "ms_bench_buffers*", (rank, _pointer(outgoing), _pointer(incoming), incoming.size)
    )


def _streamed(comm: ms.Comm, outgoing: Bytes, incoming: Bytes, stack: ExitStack) -> Run:
    from mpistream._tools.bench.support.echo import echo

    return replayed(comm, stack.enter_context(ms.Queue()), echo, outgoing, incoming, stack)


def _mpi_from_c(comm: ms.Comm, outgoing: Bytes, incoming: Bytes, stack: ExitStack) -> Run:
    from mpistream._runtime import mpi

    requests = persistent_pair(comm, outgoing, incoming, stack)
    addresses = [ffi.cast("void*", mpi.MPI._addressof(request)) for request in requests]
    calls = ffi.new("ms_bench_mpi*", (*map(mpi.function, ("MPI_Start", "MPI_Wait")), *addresses))
    buffers = _c_buffers(comm.rank, outgoing, incoming)

    def run(trips: int) -> None:
        if error := lib.ms_bench_mpi_pingpong(buffers, calls, trips):
            raise mpi.MPI.Exception(error)

    return run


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


def _limit(comm: ms.Comm, size: int) -> tuple[Bytes, Bytes, Run]:
    """Uses only memcpy and a flag. Each rank shares a page for its flag, and then its buffer."""
    descriptor = memfd.create("limit")
    os.ftruncate(descriptor, _PAGE + size)
    paths = comm.mpi.allgather(f"/proc/{os.getpid()}/fd/{descriptor}")
    own, peers = (np.memmap(paths[rank], np.uint8, "r+") for rank in (comm.rank, 1 - comm.rank))
    comm.mpi.Barrier()
    os.close(descriptor)
    outgoing, incoming = comm.zeros(size, np.uint8), own[_PAGE : _PAGE + size]
    buffers = _c_buffers(comm.rank, outgoing, incoming)
    state = ffi.new("ms_bench_limit*", (_pointer(peers[_PAGE:]), _pointer(peers), _pointer(own), 0))

    def run(trips: int, _keeps_mapped: Bytes = peers) -> None:
        lib.ms_bench_limit_pingpong(buffers, state, trips)

    return outgoing, incoming, run


def _row(comm: ms.Comm, size: int, rounds: int) -> Row:
    with ExitStack() as stack:
        contenders = {}
        for name, zeros, build in (
            ("direct", comm.zeros, _streamed),
            ("numpy", np.zeros, _streamed),
            ("mpi_c", np.zeros, _mpi_from_c),
            ("mpi4py", np.zeros, _mpi4py),
        ):
            outgoing, incoming = zeros(size, np.uint8), zeros(size, np.uint8)
            contenders[name] = outgoing, incoming, build(comm, outgoing, incoming, stack)
        if comm._open_context().is_one_host:
            contenders["limit"] = _limit(comm, size)
        check(comm, contenders)
        runs = {name: run for name, (_, _, run) in contenders.items()}
        timings = interleave(comm.mpi, runs, rounds, _SAMPLE_SECONDS)
        check(comm, contenders)

    ratios = timings.ratios("direct/mpi_c", "numpy/mpi_c", "numpy/mpi4py")
    limit = timings.ratios("direct/limit") if "limit" in runs else {}
    return {"bytes": size} | timings.times(runs, divisor=2) | ratios | limit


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
