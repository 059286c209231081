"""Ping-pong between two ranks. Each copies what it received into its send buffer."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numba
import numpy as np
from mpi4py import MPI
from numba.core import cgutils, types
from numba.extending import intrinsic

import mpistream as ms
from mpistream._base import memfd
from mpistream._base.native import ffi, lib
from mpistream._runtime import mpi
from mpistream._tools.bench.timing import Run, interleave, require

Bytes = np.ndarray[Any, Any]

_PAGE = 4096


@intrinsic
def _memcpy(_: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        to, origin = (builder.inttoptr(address, cgutils.voidptr_t) for address in values[:2])
        cgutils.raw_memcpy(builder, to, origin, values[2], 1)
        return context.get_dummy_value()

    return types.none(types.uintp, types.uintp, types.intp), generate


@numba.njit
def _echo(outgoing: Bytes, incoming: Bytes) -> None:
    _memcpy(outgoing.ctypes.data, incoming.ctypes.data, incoming.size)  # as the C baselines do


def _pointer(array: Bytes) -> Any:
    return ffi.cast("void*", array.ctypes.data)


def _c_buffers(rank: int, outgoing: Bytes, incoming: Bytes) -> Any:
    return ffi.new(
        "ms_bench_buffers*", (rank, _pointer(outgoing), _pointer(incoming), incoming.size)
    )


def replayed(
    comm: ms.Comm,
    queue: ms.Queue,
    echo: Callable[[Any, Any], object],
    outgoing: Any,
    incoming: Any,
    stack: ExitStack,
) -> Run:
    """The same order of calls as the C loop over MPI."""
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


def _streamed(comm: ms.Comm, outgoing: Bytes, incoming: Bytes, stack: ExitStack) -> Run:
    return replayed(comm, stack.enter_context(ms.Queue()), _echo, outgoing, incoming, stack)


def _mpi_from_c(comm: ms.Comm, outgoing: Bytes, incoming: Bytes, stack: ExitStack) -> Run:
    requests = [
        comm.mpi.Send_init(outgoing, 1 - comm.rank),
        comm.mpi.Recv_init(incoming, 1 - comm.rank),
    ]
    for request in requests:
        stack.callback(request.Free)
    addresses = [ffi.cast("void*", MPI._addressof(request)) for request in requests]
    calls = ffi.new("ms_bench_mpi*", (*map(mpi.function, ("MPI_Start", "MPI_Wait")), *addresses))
    buffers = _c_buffers(comm.rank, outgoing, incoming)

    def run(trips: int) -> None:
        if error := lib.ms_bench_mpi_pingpong(buffers, calls, trips):
            raise MPI.Exception(error)

    return run


def _mpi4py(comm: ms.Comm, outgoing: Bytes, incoming: Bytes, stack: ExitStack) -> Run:
    send = comm.mpi.Send_init(outgoing, 1 - comm.rank)
    recv = comm.mpi.Recv_init(incoming, 1 - comm.rank)
    stack.callback(send.Free)
    stack.callback(recv.Free)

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
    """A bare memcpy and a flag, with a page for the flag and then the buffer in shared memory."""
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


def _check(comm: ms.Comm, name: str, outgoing: Bytes, incoming: Bytes, run: Run) -> None:
    """Rank 0's bytes must reach rank 1, and come back."""
    message = np.random.default_rng(len(outgoing)).integers(1, 256, len(outgoing), np.uint8)
    outgoing[:] = message if comm.rank == 0 else 0
    incoming[:] = 0
    comm.mpi.Barrier()
    run(3)
    require(comm.mpi, np.array_equal(incoming, message), f"the {name} ping-pong")


def _measure(comm: ms.Comm, size: int, rounds: int, seconds: float) -> dict[str, float]:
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
        for name, contender in contenders.items():
            _check(comm, name, *contender)
        runs = {name: run for name, (_, _, run) in contenders.items()}
        timings = interleave(comm.mpi, runs, rounds, seconds)
        for name, contender in contenders.items():
            _check(comm, name, *contender)

    ratios = [("direct", "mpi_c"), ("numpy", "mpi_c"), ("numpy", "mpi4py"), ("direct", "limit")]
    return (
        {"bytes": size}
        | {f"{name}_us": timings.microseconds(name) / 2 for name in runs}
        | {f"{ours}/{base}": timings.ratio(ours, base) for ours, base in ratios if base in runs}
    )


def measure(
    comm: ms.Comm, sizes: Sequence[int], rounds: int, seconds: float
) -> Iterator[dict[str, float]]:
    for size in sizes:
        yield _measure(comm, size, rounds, seconds)
