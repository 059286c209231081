"""Ping-pongs with no library: bare copies and flags in shared memory. The fastest is the limit."""

import os
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._base import memfd
from mpistream._base.native import ffi
from mpistream._tools.bench.support import compiled
from mpistream._tools.bench.support.racing import Entry
from mpistream._tools.bench.support.round_trips import entry, in_turn

METHODS = ("copy", "stream", "read", "ring", "streaming ring", "common ring")
_PAGE, _LINE, _RING = 4096, 64, 2 << 20


def _shared(comm: ms.Comm, size: int) -> list[Any]:
    """Returns this rank's memory, and its peer's."""
    descriptor = memfd.create("limit")
    os.ftruncate(descriptor, size)
    paths = comm.mpi.allgather(f"/proc/{os.getpid()}/fd/{descriptor}")
    both = [np.memmap(paths[rank], np.uint8, "r+") for rank in (comm.rank, 1 - comm.rank)]
    comm.mpi.Barrier()
    os.close(descriptor)
    return both


def _in_one_copy(comm: ms.Comm, size: int, method: str) -> Entry:
    """Each rank shares a flag and two buffers. A small message lies in its flag's cache line."""
    room = -(-size // _PAGE) * _PAGE
    own, peers = _shared(comm, _PAGE + 2 * room)
    inbox = slice(at := 8 if size <= _LINE - 8 else _PAGE, at + size)
    outbox = slice(_PAGE + room, _PAGE + room + size)
    outgoing, incoming, counts = own[outbox], own[inbox], np.zeros((2, 1), np.uint64)
    send, recv = (
        [compiled.bare("signal", peers, counts[0])],
        [compiled.bare("await", own, counts[1])],
    )
    if method == "read":
        recv.append(compiled.copy(incoming, peers[outbox]))
    else:
        send.insert(0, compiled.copy(peers[inbox], outgoing, method))
    run = in_turn(comm.rank, send, [*recv, compiled.copy(outgoing, incoming)])
    return entry(comm, outgoing, incoming, run)


def _through_a_ring(comm: ms.Comm, size: int, method: str) -> Entry:
    """In the common ring, a reply is written over the message that it answers."""
    outgoing, incoming = np.zeros((2, size), np.uint8)
    piece = min(max(size // 8 // _PAGE * _PAGE, _PAGE), 16 * _PAGE)
    both, is_common = _shared(comm, _PAGE + _RING), method == "common ring" and size <= _RING
    count, streams = -(-size // piece) if is_common else _RING // piece, method == "streaming ring"
    calls = []
    for memory, name, array in zip(both, ("fill", "drain"), (outgoing, incoming), strict=True):
        start = ffi.from_buffer(memory)
        slots = ffi.from_buffer(both[comm.rank] if is_common else memory) + _PAGE
        flags = ffi.cast("uint64_t*", start), ffi.cast("uint64_t*", start + _PAGE // 2)
        ring = ffi.new("ms_bench_ring*", (slots, count, piece, *flags, 0, streams))
        calls.append(compiled.bare(name, ring, array, size)._replace(owner=both))
    run = in_turn(comm.rank, calls[:1], [calls[1], compiled.copy(outgoing, incoming)])
    return entry(comm, outgoing, incoming, run)


def limits(comm: ms.Comm, size: int) -> dict[str, Entry]:
    """Collective."""
    return {
        method: (_through_a_ring if "ring" in method else _in_one_copy)(comm, size, method)
        for method in METHODS
    }
