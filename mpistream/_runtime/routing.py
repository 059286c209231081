"""Decides which transports a Comm offers to which ranks."""

from dataclasses import dataclass

from mpistream._base.errors import TransportError
from mpistream._runtime.mpi import MPI
from mpistream._runtime.nodes import Node

_THREAD_REMEDY = (
    "the proxy needs MPI_THREAD_MULTIPLE, and MPI was started with less; leave "
    "mpi4py.rc.thread_level and MPI4PY_RC_THREAD_LEVEL at 'multiple', or ask MPI_Init_thread for it"
)


@dataclass(frozen=True)
class Routing:
    shm_peers: list[int]
    reason: str  # why the other ranks get a network


def plan(comm: MPI.Intracomm, node: Node, transport: str, ranks_per_node: int | None) -> Routing:
    """A network that is named carries everything, except within nodes that the user declared."""
    is_named = transport in ("ofi", "proxy")
    if is_named and ranks_per_node in (None, 1):
        return Routing([], "it was asked for")
    if node.obstacle is not None:
        return Routing([], node.obstacle)
    if ranks_per_node is None:
        return Routing(node.ranks, "the ranks are on different nodes")
    own_node = comm.rank // ranks_per_node
    return Routing(
        [rank for rank in node.ranks if rank // ranks_per_node == own_node],
        f"the ranks are on different nodes (ranks_per_node={ranks_per_node})",
    )


def check_available(transport: str, routing: Routing, size: int, has_fabric: bool) -> None:
    """Raises unless every rank can be reached."""
    if transport == "shm" and len(routing.shm_peers) < size:
        raise TransportError(
            f"the shm transport cannot reach every rank, as {routing.reason}; use transport='auto'"
        )
    needs_proxy = transport == "proxy" or (len(routing.shm_peers) < size and not has_fabric)
    if needs_proxy and MPI.Query_thread() != MPI.THREAD_MULTIPLE:
        raise TransportError(_THREAD_REMEDY)
