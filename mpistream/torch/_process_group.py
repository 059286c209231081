"""Starts torch.distributed under mpiexec, where there is no torchrun to introduce the ranks."""

import atexit
import os
import sys
import weakref
from functools import cache
from typing import TYPE_CHECKING, Any

import torch.distributed as dist

from mpistream._api.comm import Comm
from mpistream._base import memfd
from mpistream._base.errors import UsageError
from mpistream._runtime import lifetime
from mpistream.torch import _hanging_up
from mpistream.torch._backend import registration
from mpistream.torch._store import MpiStore

if TYPE_CHECKING:
    from mpistream._runtime.context import Context

_CALL = "init_process_group()"
_LONGEST_PATH = 64
_INTERFACE = "GLOO_SOCKET_IFNAME"

_store: MpiStore | None = None  # Torch keeps only the store's C++ half alive.
_has_chosen_loopback = False


def _leave_store(*_: object) -> None:
    registration.close_groups()
    if _store is not None:
        _store.leave()


@cache
def _leave_store_at_finalize() -> None:
    from mpistream._runtime.mpi import MPI

    # MPI_Finalize deletes the newest attribute first, so this runs before any wait for other ranks.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_leave_store), True)


def _mpi_store(comm: Comm) -> MpiStore:
    global _store
    _leave_store()
    _store = MpiStore(comm)
    _leave_store_at_finalize()
    return _store


def _file_store(context: "Context") -> dist.Store:
    """Serves an MPI without MPI_THREAD_MULTIPLE. The file is anonymous, so none is left behind."""
    file = memfd.create("mpistream-store") if context.mpi.rank == 0 else None
    path = bytearray(f"/proc/{os.getpid()}/fd/{file}".encode().ljust(_LONGEST_PATH))
    context.finish(context.mpi.Ibcast(path), _CALL)
    if file is None:
        file = os.open(path.decode().rstrip(), os.O_RDWR)  # Our own descriptor outlasts rank 0.
    return dist.FileStore(f"/proc/self/fd/{file}", context.mpi.size)


def _choose_interface(is_one_host: bool) -> None:
    """Keeps Gloo on loopback in a job of one host, whose name may not even resolve."""
    global _has_chosen_loopback
    if _has_chosen_loopback and os.environ.get(_INTERFACE) == "lo":
        del os.environ[_INTERFACE]
    _has_chosen_loopback = is_one_host and _INTERFACE not in os.environ
    if _has_chosen_loopback:
        os.environ[_INTERFACE] = "lo"


def _refuse_torchrun(mpi_ranks: int) -> None:
    """Each of torchrun's processes would be an MPI job of one rank, and would train alone."""
    ranks = os.environ.get("WORLD_SIZE", "1")
    if "TORCHELASTIC_RUN_ID" in os.environ and ranks != str(mpi_ranks):
        raise UsageError(
            "this program was started by torchrun, whose processes MPI does not connect; start it "
            f"with `mpiexec -n {ranks} python {sys.argv[0]}`, or with your cluster's MPI launcher"
        )


def _end(made: "list[weakref.ref[dist.ProcessGroup]]") -> None:
    if not lifetime.is_forked_child():
        _leave_store()
        _hanging_up.hang_up(reference() for reference in made)


def init_process_group(comm: Comm, backend: str | None = None, **options: Any) -> None:
    """Make torch's default process group from the ranks of `comm`. It is collective.

    The other arguments are those of `torch.distributed.init_process_group`. The ranks meet through
    MPI, as do those of any later group. With `backend="mpistream"`, all of torch's communication
    goes through mpistream, with the transport, priority and congestion control of `comm`.
    """
    if not isinstance(comm, Comm):
        raise UsageError(f"comm must be an mpistream Comm, not {type(comm).__name__}")
    from mpistream._runtime.mpi import MPI

    context = comm._open_context()
    has_threads = MPI.Query_thread() == MPI.THREAD_MULTIPLE
    with context.agreeing(_CALL) as state:
        _refuse_torchrun(MPI.COMM_WORLD.size)
        if dist.is_initialized():
            raise UsageError("torch's default process group exists already")
        if not (has_threads or context.is_one_host):
            raise UsageError(
                "ranks on several hosts meet through a thread that calls MPI, which needs "
                "MPI_THREAD_MULTIPLE; keep mpi4py's default thread level"
            )
        state(f"{_CALL} with backend={backend!r}" + ("" if has_threads else ", and one thread"))
    _choose_interface(context.is_one_host)
    store = _mpi_store(comm) if has_threads else _file_store(context)
    registration.world = registration.World(comm, store.comm if has_threads else None)
    if options.get("timeout") is not None:
        store.set_timeout(options["timeout"])
    made: list[weakref.ref[dist.ProcessGroup]] = []
    atexit.register(_end, made)  # The store must be left even if the next call fails.
    dist.init_process_group(backend, store=store, rank=comm.rank, world_size=comm.size, **options)
    made.append(weakref.ref(dist.group.WORLD))
