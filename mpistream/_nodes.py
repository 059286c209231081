"""The ranks that share this one's machine."""

from dataclasses import dataclass

from mpistream._core import ffi, last_error, lib
from mpistream._mpi import MPI


@dataclass(frozen=True)
class Node:
    comm: MPI.Intracomm
    ranks: list[int]  # in the parent communicator
    obstacle: str | None  # why they cannot share memory


def _try_neighbour(node: MPI.Comm) -> str | None:
    """Opens the next rank's shared memory, which containers may forbid. Returns the obstacle."""
    name = ffi.new("ms_memory_name*")
    obstacle = None if lib.ms_memory_own_name(name) == lib.MS_OK else last_error()
    theirs = node.sendrecv(
        None if obstacle else (name.pid, name.descriptor, name.inode),
        dest=(node.rank - 1) % node.size,
        source=(node.rank + 1) % node.size,
    )
    if theirs and lib.ms_memory_try_open(ffi.new("ms_memory_name*", theirs)) != lib.MS_OK:
        return last_error()
    return obstacle


def survey(parent: MPI.Intracomm) -> Node:
    """Collective. The caller frees the node's communicator."""
    comm = MPI.Intracomm(parent.Split_type(MPI.COMM_TYPE_SHARED, key=parent.rank))
    members = comm.allgather((parent.rank, _try_neighbour(comm)))
    obstacles = (f"rank {rank} cannot use shared memory: {why}" for rank, why in members if why)
    return Node(comm, [rank for rank, _ in members], next(obstacles, None))


def common_size(parent: MPI.Intracomm, node: Node) -> int:
    """Collective. It is k if each run of k ranks is a node, the last perhaps short; otherwise 1."""
    size: int = parent.allreduce(len(node.ranks), op=MPI.MAX)
    first = parent.rank - parent.rank % size
    is_run = node.ranks == list(range(first, min(first + size, parent.size)))
    return size if parent.allreduce(is_run, op=MPI.LAND) else 1
