"""The ranks that share this one's machine."""

from dataclasses import dataclass

from mpistream._base.native import ffi, last_error, lib
from mpistream._runtime import duplicates
from mpistream._runtime.mpi import MPI
from mpistream.patterns.topology import Topology

Name = tuple[int, int, int]  # an ms_memory_name


@dataclass(frozen=True)
class Node:
    comm: MPI.Intracomm
    ranks: list[int]  # in the parent communicator
    obstacle: str | None  # why they cannot share memory
    names: dict[int, Name]  # of their shared memory, if they can


def _try_neighbour(node: MPI.Comm) -> tuple[Name | None, str | None]:
    """Opens the next rank's shared memory, which containers may forbid.

    Returns the name of this rank's own, and the obstacle.
    """
    own = ffi.new("ms_memory_name*")
    obstacle = None if lib.ms_memory_own_name(own) == lib.MS_OK else last_error()
    name = None if obstacle else (own.pid, own.descriptor, own.inode)
    theirs = node.sendrecv(name, (node.rank - 1) % node.size, source=(node.rank + 1) % node.size)
    if theirs and lib.ms_memory_try_open(ffi.new("ms_memory_name*", theirs)) != lib.MS_OK:
        return name, last_error()
    return name, obstacle


def split(parent: MPI.Intracomm) -> MPI.Intracomm:
    """Collective. The caller frees the node's communicator."""
    return MPI.Intracomm(parent.Split_type(MPI.COMM_TYPE_SHARED, key=parent.rank))


def local_rank(users: MPI.Intracomm, call: str) -> int:
    """Collective. This rank's number on its node."""

    def find() -> int:
        parent = duplicates.of_users(users, call)  # which, unlike a split, can be given up
        try:
            node = split(parent)
        except MPI.Exception as cause:
            raise duplicates.ShortageError from cause
        finally:
            parent.Free()
        rank = node.rank
        node.Free()
        return rank

    return duplicates.persevere(find)


def survey(parent: MPI.Intracomm, comm: MPI.Intracomm) -> Node:
    """Collective. `comm` is from `split`."""
    members = comm.allgather((parent.rank, *_try_neighbour(comm)))
    obstacles = [f"rank {rank} cannot use shared memory: {why}" for rank, _, why in members if why]
    names = {} if obstacles else {rank: name for rank, name, _ in members}
    return Node(comm, [rank for rank, _, _ in members], next(iter(obstacles), None), names)


def topology(parent: MPI.Intracomm, node: Node, ranks_per_node: int | None) -> Topology:
    """Collective."""
    if ranks_per_node is not None:
        return Topology.in_runs(parent.size, ranks_per_node)
    return Topology(parent.allgather(parent.rank if node.obstacle else node.ranks[0]))
