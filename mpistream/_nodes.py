"""The ranks that share this one's machine."""

from dataclasses import dataclass

from mpistream._core import ffi, last_error, lib
from mpistream._mpi import MPI
from mpistream.patterns.topology import Topology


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


def topology(parent: MPI.Intracomm, node: Node, ranks_per_node: int | None) -> Topology:
    """Collective."""
    if ranks_per_node is not None:
        return Topology.in_runs(parent.size, ranks_per_node)
    return Topology(parent.allgather(parent.rank if node.obstacle else node.ranks[0]))
