"""Chooses a rank's GPU."""

from typing import TYPE_CHECKING, Any

from mpistream._api.comm import Comm
from mpistream._arrays import adapters, gpu
from mpistream._base.native import check, lib
from mpistream._queues import ending

if TYPE_CHECKING:
    from mpi4py import MPI


def select_gpu(comm: "Comm | MPI.Intracomm | None" = None) -> int:
    """Give this rank a GPU by its rank on its node, make it current, and return its number.

    It is collective on `comm`, the world by default. Import CuPy, torch or numba.cuda first, and
    call it before making a Comm, so that the Comm takes the NIC nearest to that GPU.
    """
    from mpistream._runtime import duplicates, mpi

    ending.watch_mpi()
    parent: Any = mpi.MPI.COMM_WORLD if comm is None else getattr(comm, "mpi", comm)
    device = duplicates.rank_on_node(parent, "select_gpu") % gpu.count(gpu.vendor())
    check(lib.ms_gpu_select(gpu.Place(gpu.vendor(), device)))
    for library in adapters.LIBRARIES:
        if library.module:
            library.select_gpu(device)
    return device
