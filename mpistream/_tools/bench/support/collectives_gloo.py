"""torch.distributed's Gloo, as a baseline."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

import mpistream as ms
from mpistream._tools.bench.support.collectives_case import Case
from mpistream._tools.bench.support.racing import Entry
from mpistream._tools.bench.support.timing import repeating


def can_run(comm: ms.Comm) -> bool:
    """Collective."""
    from mpistream._runtime.mpi import MPI

    node = comm.mpi.Split_type(MPI.COMM_TYPE_SHARED)
    is_one_host = node.size == comm.size
    node.Free()
    return bool(comm.mpi.allreduce(is_one_host and _is_installed(), op=MPI.LAND))


def _is_installed() -> bool:
    try:
        import torch.distributed as dist
    except ImportError:
        return False
    return bool(dist.is_available() and dist.is_gloo_available())


@contextmanager
def process_group(comm: ms.Comm) -> Iterator[None]:
    """Collective."""
    import torch

    from mpistream.torch import init_process_group

    torch.set_num_threads(1)  # A rank has only one core.
    pinned = os.sched_getaffinity(0)
    os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))  # Gloo's threads may use any core.
    init_process_group(comm, "gloo")
    os.sched_setaffinity(0, pinned)
    yield
    torch.distributed.destroy_process_group()


@contextmanager
def entry(comm: ms.Comm, case: Case) -> Iterator[Entry]:
    """Collective."""
    import torch
    import torch.distributed as dist

    send, recv = case.buffers(np.zeros)
    if case.collective == "allreduce":
        recv = send  # Gloo's all-reduce works only in place.
    source, target = torch.from_numpy(send), torch.from_numpy(recv)
    # Newer versions of torch have renamed these two calls.
    scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
    gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
    calls: dict[str, Callable[[], object]] = {
        "allreduce": partial(dist.all_reduce, target),
        "reduce_scatter": partial(scatter, target, source),
        "allgather": partial(gather, target, source),
        "bcast": partial(dist.broadcast, target, 0),
        "barrier": dist.barrier,
    }
    given, call = np.zeros_like(send), calls[case.collective]

    def step() -> None:
        if case.has_input(comm.rank):
            send[:] = given
        call()

    with process_group(comm):
        yield case.entry(comm.rank, given, recv, repeating(step))
