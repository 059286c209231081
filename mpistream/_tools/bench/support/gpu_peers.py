"""What a benchmark on GPUs may compare: whether each rank has its own, and whether NCCL can run."""

from typing import Any

import mpistream as ms
from mpistream._arrays import gpu


def share_a_gpu(comm: ms.Comm) -> bool:
    """Collective."""
    from mpistream._runtime.mpi import MPI

    gpus = comm.mpi.allgather((MPI.Get_processor_name(), gpu.current()[1]))
    return len(set(gpus)) < comm.size


def _find_nccl() -> Any:
    try:
        from cupy.cuda import nccl
    except ImportError:
        return None
    return nccl if nccl.available else None


def _nccl_obstacle(comm: ms.Comm) -> str | None:
    if comm.size == 1:
        return "there is only one rank"
    if share_a_gpu(comm):
        return "it refuses ranks that share a GPU"
    return None if all(comm.mpi.allgather(_find_nccl() is not None)) else "CuPy cannot load it"


def open_nccl(comm: ms.Comm) -> Any:
    """Collective. Returns an NCCL communicator, or None if NCCL cannot run."""
    if _nccl_obstacle(comm):
        return None
    nccl = _find_nccl()
    return nccl.NcclCommunicator(comm.size, comm.mpi.bcast(nccl.get_unique_id()), comm.rank)


def notes(comm: ms.Comm) -> list[str]:
    """Collective. Returns the warnings to print above the table."""
    found = []
    if share_a_gpu(comm):
        found.append("RANKS SHARE A GPU and take turns on it, so times between ranks mean little.")
    if obstacle := _nccl_obstacle(comm):
        found.append(f"NCCL was left out: {obstacle}.")
    return found
