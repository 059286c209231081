"""What a random program can ask of mpistream, each beside the same in plain mpi4py and NumPy.

`shapes` gives a rank's buffers, and none if it takes no part. `init` makes mpistream's requests.
`oracle` does the work in place on packed copies, whose last axis holds several sets of data.
"""

import math
import time
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from harness import references
from mpi4py import MPI

import mpistream as ms


def finish(*requests):
    """MPI's own wait spins, which starves ranks that share cores."""
    while not MPI.Request.Testall(requests):
        time.sleep(0.00005)


def _bytes(array, rows=None):
    """For MPI, which lacks some dtypes. `rows` are the counts along the first axis."""
    if rows is None:
        return [array, MPI.BYTE]
    row_bytes = math.prod(array.shape[1:]) * array.itemsize
    return [array, [int(count) * row_bytes for count in rows], MPI.BYTE]


def _blocks(length, ranks):
    return [part for (part,) in references.blocks((length,), (ranks,))]


def _lengths(parts):
    return [part.stop - part.start for part in parts]


@dataclass(eq=False)
class Operation:
    group: int  # which of the program's communicators
    dtype: str

    has_free_shape: ClassVar = True  # only the number of elements counts along the last axis
    versions: ClassVar = 1  # of its counts

    def values(self, generator, shape):
        """Any bits will do where nothing is computed."""
        dtype = np.dtype(self.dtype)
        data = bytearray(generator.bytes(math.prod(shape) * dtype.itemsize))
        return np.frombuffer(data, dtype).reshape(shape)


@dataclass(eq=False)
class Arithmetic(Operation):
    op: str

    def values(self, generator, shape):
        """Floats are whole and small, so that every order of summing gives the same bits."""
        kind = np.dtype(self.dtype).kind
        if kind in "iu":
            return super().values(generator, shape)
        if self.op == "prod":
            return generator.integers(1, 7, shape).astype(self.dtype)
        values = 12 * generator.integers(1, 40, shape)
        return (values * (1 + 2j) if kind == "c" else values).astype(self.dtype)


@dataclass(eq=False)
class Messages(Operation):
    """`count` messages with one tag, which must pair in match order."""

    source: int
    dest: int
    tag: int
    count: int
    length: int
    spare: int  # how much longer each receive is
    ready: bool

    def shapes(self, rank, size):
        ends = (self.source, self.length), (self.dest, self.length + self.spare)
        return [(self.count, length) for end, length in ends if end == rank]

    def init(self, comm, buffers):
        requests = []
        for row in range(self.count):
            if comm.rank == self.source:
                requests.append(comm.send_init(buffers[0][row], self.dest, self.tag, self.ready))
            if comm.rank == self.dest:
                requests.append(comm.recv_init(buffers[-1][row], self.source, self.tag))
        return requests

    def oracle(self, mpi, buffers, version):
        requests = []
        for row in range(self.count):
            if mpi.rank == self.source:
                requests.append(mpi.Isend(_bytes(buffers[0][row]), self.dest, self.tag))
            if mpi.rank == self.dest:
                requests.append(mpi.Irecv(_bytes(buffers[-1][row]), self.source, self.tag))
        finish(*requests)


@dataclass(eq=False)
class Barrier(Operation):
    algorithm: str

    def shapes(self, rank, size):
        return [(0,)]

    def init(self, comm, buffers):
        return [comm.barrier_init(self.algorithm)]

    def oracle(self, mpi, buffers, version):
        """It moves no data."""


@dataclass(eq=False)
class Broadcast(Operation):
    algorithm: str
    length: int
    root: int

    def shapes(self, rank, size):
        return [(self.length,)]

    def init(self, comm, buffers):
        return [comm.bcast_init(*buffers, self.root, self.algorithm)]

    def oracle(self, mpi, buffers, version):
        finish(mpi.Ibcast(_bytes(*buffers), self.root))


@dataclass(eq=False)
class Allgather(Operation):
    algorithm: str
    length: int
    in_place: list  # the ranks that are

    def shapes(self, rank, size):
        share = _lengths(_blocks(self.length, size))[rank]
        return [(self.length,)] if rank in self.in_place else [(share,), (self.length,)]

    def init(self, comm, buffers):
        return [comm.allgather_init(buffers[0], buffers[-1], self.algorithm)]

    def oracle(self, mpi, buffers, version):
        parts = _blocks(self.length, mpi.size)
        own = buffers[0][parts[mpi.rank]].copy() if mpi.rank in self.in_place else buffers[0]
        finish(mpi.Iallgatherv(_bytes(own), _bytes(buffers[-1], _lengths(parts))))


@dataclass(eq=False)
class Allreduce(Arithmetic):
    algorithm: str
    length: int
    in_place: list

    def values(self, generator, shape):
        values = super().values(generator, shape)
        may_saturate = self.algorithm == "mpi" and self.op == "sum"  # as Open MPI's short sums do
        return values >> 2 if may_saturate and values.dtype.kind in "iu" else values

    def shapes(self, rank, size):
        return [(self.length,)] * (1 if rank in self.in_place else 2)

    def init(self, comm, buffers):
        return [comm.allreduce_init(buffers[0], buffers[-1], self.op, self.algorithm)]

    def oracle(self, mpi, buffers, version):
        buffers[-1][...] = self._reduced(mpi, buffers[0])

    def _reduced(self, mpi, array):
        kind = array.dtype.kind
        wide = array.astype(complex if kind == "c" else f"{kind}8")
        op = getattr(MPI, "SUM" if self.op == "avg" else self.op.upper())
        if kind == "u" and self.op in ("min", "max"):  # MPICH has compared these as signed
            wide = (wide ^ np.uint64(1 << 63)).view(np.int64)
            finish(mpi.Iallreduce(MPI.IN_PLACE, wide, op))
            return wide.view(np.uint64) ^ np.uint64(1 << 63)
        finish(mpi.Iallreduce(MPI.IN_PLACE, wide, op))
        return wide / mpi.size if self.op == "avg" else wide


class ReduceScatter(Allreduce):
    def shapes(self, rank, size):
        share = _lengths(_blocks(self.length, size))[rank]
        return [(self.length,)] if rank in self.in_place else [(self.length,), (share,)]

    def init(self, comm, buffers):
        return [comm.reduce_scatter_init(buffers[0], buffers[-1], self.op, self.algorithm)]

    def oracle(self, mpi, buffers, version):
        own = _blocks(self.length, mpi.size)[mpi.rank]
        target = buffers[0][own] if mpi.rank in self.in_place else buffers[1]
        target[...] = self._reduced(mpi, buffers[0])[own]


@dataclass(eq=False)
class Alltoall(Operation):
    algorithm: str
    block: int

    def shapes(self, rank, size):
        return [(self.block * size,)] * 2

    def init(self, comm, buffers):
        return [comm.alltoall_init(*buffers, self.algorithm)]

    def oracle(self, mpi, buffers, version):
        finish(mpi.Ialltoall(*map(_bytes, buffers)))


@dataclass(eq=False)
class Alltoallv(Operation):
    algorithm: str
    row: tuple
    counts: list  # [version][source][dest]

    has_free_shape = False
    versions = 3

    def shapes(self, rank, size):
        counts = np.array(self.counts)
        return [(int(counts.sum(axis)[:, rank].max()), *self.row) for axis in (2, 1)]

    def init(self, comm, buffers):
        return [comm.alltoallv_init(*buffers, self.algorithm)]

    def set_counts(self, request, rank, version):
        received = request.set_counts(self.counts[version][rank])
        assert list(received) == [row[rank] for row in self.counts[version]]

    def oracle(self, mpi, buffers, version):
        counts = np.array(self.counts[version])
        send, recv = _bytes(buffers[0], counts[mpi.rank]), _bytes(buffers[1], counts[:, mpi.rank])
        finish(mpi.Ialltoallv(send, recv))


@dataclass(eq=False)
class Halo(Arithmetic):
    """An exchange if `op` is None, and otherwise a reduction."""

    shape: tuple
    ghost: tuple
    periodic: tuple
    dims: tuple
    corners: bool
    ready: bool
    components: list  # the trailing axes of each field

    has_free_shape = False

    def shapes(self, rank, size):
        owned = _lengths(references.blocks(self.shape, self.dims)[rank])
        local = [cells + 2 * width for cells, width in zip(owned, self.ghost, strict=True)]
        return [(*local, *trailing) for trailing in self.components]

    def init(self, comm, buffers):
        grid = ms.Grid(comm, self.shape, self.ghost, self.periodic, self.dims)
        if self.op is None:
            return [grid.halo_init(*buffers, corners=self.corners, ready=self.ready)]
        return [grid.halo_reduce_init(*buffers, op=self.op, corners=self.corners)]

    def oracle(self, mpi, buffers, version):
        blocks = references.blocks(self.shape, self.dims)
        mirrors = [
            references.sources(self.shape, self.ghost, self.periodic, block, self.corners)
            for block in blocks
        ]
        is_owned = [np.zeros(each.shape, bool) for each in mirrors]
        for mask in is_owned:
            mask[tuple(slice(width, -width or None) for width in self.ghost)] = True
        all_mirrors, all_owned = (np.concatenate(each, axis=None) for each in (mirrors, is_owned))
        is_ghost = ~all_owned & (all_mirrors >= 0)

        for field in buffers:
            trailing = field.shape[len(self.shape) :]
            cells = np.empty((len(all_mirrors), *trailing), field.dtype)
            finish(mpi.Iallgatherv(_bytes(field), _bytes(cells, [each.size for each in mirrors])))
            whole = np.empty((math.prod(self.shape), *trailing), field.dtype)
            whole[all_mirrors[all_owned]] = cells[all_owned]
            written = mirrors[mpi.rank] >= 0
            if self.op is not None:
                combine = {"sum": np.add, "min": np.minimum, "max": np.maximum}[self.op]
                combine.at(whole, all_mirrors[is_ghost], cells[is_ghost])
                written = is_owned[mpi.rank]
            field[written] = whole[mirrors[mpi.rank][written]]
