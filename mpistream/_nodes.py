"""Finds the ranks that this one can reach through shared memory."""

from mpistream._core import ffi, last_error, lib
from mpistream._mpi import MPI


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


def find_shm_peers(comm: MPI.Intracomm, ranks_per_node: int | None) -> tuple[list[int], str]:
    """Collective. Returns those ranks, and why they are not all."""
    node = comm.Split_type(MPI.COMM_TYPE_SHARED, key=comm.rank)
    try:
        members = node.allgather((comm.rank, _try_neighbour(node)))
    finally:
        node.Free()
    for rank, obstacle in members:
        if obstacle:
            return [], f"rank {rank} cannot use shared memory: {obstacle}"
    ranks = [rank for rank, _ in members]
    if ranks_per_node is None:
        return ranks, "the ranks are on different nodes"
    own_node = comm.rank // ranks_per_node
    return (
        [rank for rank in ranks if rank // ranks_per_node == own_node],
        f"the ranks are on different nodes, with ranks_per_node={ranks_per_node}",
    )
