"""What a benchmark on GPUs may compare: whether each rank has its own, and whether NCCL can run."""

from typing import Any

from mpi4py import MPI

from mpistream._arrays import gpu


def share_a_gpu(mpi: MPI.Comm) -> bool:
    """Collective."""
    gpus = mpi.allgather((MPI.Get_processor_name(), gpu.current()[1]))
    return len(set(gpus)) < mpi.size


def _find_nccl() -> Any:
    try:
        from cupy.cuda import nccl
    except ImportError:
        return None
    return nccl if nccl.available else None


def _nccl_obstacle(mpi: MPI.Comm) -> str | None:
    if mpi.size == 1:
        return "there is only one rank"
    if share_a_gpu(mpi):
        return "it refuses ranks that share a GPU"
    return None if all(mpi.allgather(_find_nccl() is not None)) else "CuPy cannot load it"


def open_nccl(mpi: MPI.Comm) -> Any:
    """Collective. Its communicator, or None if it cannot run."""
    if _nccl_obstacle(mpi):
        return None
    nccl = _find_nccl()
    return nccl.NcclCommunicator(mpi.size, mpi.bcast(nccl.get_unique_id()), mpi.rank)


def notes(mpi: MPI.Comm) -> list[str]:
    """Collective. What the reader of the figures must know."""
    found = []
    if share_a_gpu(mpi):
        found.append("RANKS SHARE A GPU and take turns on it, so times between ranks mean little.")
    if obstacle := _nccl_obstacle(mpi):
        found.append(f"NCCL was left out: {obstacle}.")
    return found
