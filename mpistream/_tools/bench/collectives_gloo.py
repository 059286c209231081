"""torch.distributed's Gloo, as a baseline."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from mpi4py import MPI

import mpistream as ms
from mpistream._tools.bench.collectives_case import Case, Contender


def can_run(comm: MPI.Comm) -> bool:
    """Collective."""
    node = comm.Split_type(MPI.COMM_TYPE_SHARED)
    is_one_host = node.size == comm.size
    node.Free()
    return bool(comm.allreduce(is_one_host and _is_installed(), op=MPI.LAND))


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

    torch.set_num_threads(1)  # a rank has one core
    pinned = os.sched_getaffinity(0)
    os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))  # its threads may use any core
    init_process_group(comm, "gloo")
    os.sched_setaffinity(0, pinned)
    yield
    torch.distributed.destroy_process_group()


@contextmanager
def contender(comm: ms.Comm, case: Case) -> Iterator[Contender]:
    """Collective."""
    import torch
    import torch.distributed as dist

    send, recv = case.buffers(np.zeros)
    if case.collective == "allreduce":
        recv = send  # it has only the in-place form
    source, target = torch.from_numpy(send), torch.from_numpy(recv)
    scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)  # the newer names
    gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
    calls: dict[str, Callable[[], object]] = {
        "allreduce": partial(dist.all_reduce, target),
        "reduce_scatter": partial(scatter, target, source),
        "allgather": partial(gather, target, source),
        "bcast": partial(dist.broadcast, target, 0),
        "barrier": dist.barrier,
    }
    call = calls[case.collective]

    def run(times: int) -> None:
        for _ in range(times):
            call()

    with process_group(comm):
        yield Contender(send, recv, run)
