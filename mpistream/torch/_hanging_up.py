"""Closes the connections of torch's groups when the program ends.

An MPI process outlives its program until all ranks have ended, and so would its sockets. Peers that
wait for it in a group would not learn that it has gone.
"""

import os
from collections.abc import Iterable
from concurrent import futures
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from mpistream._runtime.waiting import in_background

_UNUSED_TAG = 2**31 - 1
_NCCL_SECONDS = 5


def hang_up(more: Iterable[dist.ProcessGroup | None]) -> None:
    """Closes the groups that torch lists, and `more`, since a model can keep a destroyed group."""
    listed = list(dist.distributed_c10d._world.pg_map)
    if "TORCH_GLOO_LAZY_INIT" not in os.environ:  # Otherwise closing would first have to connect.
        for group in {*listed, *more} - {None}:
            if _backend(group, "cpu", "gloo"):
                _close_gloo(group)
    if groups := [group for group in listed if _backend(group, "cuda", "nccl")]:
        # Their work may be waiting for a peer, which must not keep a failed rank alive.
        futures.wait([in_background(partial(_close_nccl, groups))], _NCCL_SECONDS)


def _backend(group: dist.ProcessGroup, device: str, name: str) -> Any:
    with suppress(RuntimeError):  # The group has no backend for that device.
        backend = group._get_backend(torch.device(device))
        backend = getattr(backend, "wrapped_pg", backend)  # TORCH_DISTRIBUTED_DEBUG wraps it.
        return backend if backend.name().startswith(name) else None
    return None


def _close_gloo(group: dist.ProcessGroup) -> None:
    for peer in set(range(group.size())) - {group.rank()}:
        # Gloo has no call that closes a connection, but a time-out closes it.
        with suppress(RuntimeError):
            nothing = torch.empty(1, device="cpu")
            group.recv([nothing], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))


def _close_nccl(groups: list[dist.ProcessGroup]) -> None:
    """This also stops NCCL's thread that polls the store, which would crash after Python ends."""
    for group in groups:
        with suppress(RuntimeError):
            group._wait_for_pending_works()
    for group in groups:
        backend = _backend(group, "cuda", "nccl")
        (getattr(backend, "abort", None) or backend._shutdown)()  # Older torch has only _shutdown.
