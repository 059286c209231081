"""Under DDP's `join`: what the ranks must tell those that have run out of batches."""

import weakref
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from torch.distributed.algorithms.join import JoinHook
from torch.nn.parallel import DistributedDataParallel

from mpistream._api.comm import Comm
from mpistream._api.matching import match
from mpistream._api.queue import Queue
from mpistream.torch._feedback import Fates


class Tally(NamedTuple):
    active: int  # The number of ranks that still have batches.
    loss_scale: float | None  # The loss scale of those ranks.
    fates: Fates  # What became of the previous pass's averages.


class Census:
    """Gathers a Tally with one small all-reduce on the host. The constructor is collective."""

    def __init__(self, comm: Comm, names: Sequence[str]) -> None:
        self._names = names
        self._numbers = np.zeros(3 + len(Fates._fields) * len(names))
        self._request = comm.allreduce_init(self._numbers, self._numbers)
        match(self._request)
        self._queue = Queue()

    def take(self, is_active: bool, loss_scale: float | None, fates: Fates) -> Tally:
        """Collective."""
        flags = [name in names for names in fates for name in self._names]
        self._numbers[:] = [is_active, loss_scale is not None, loss_scale or 0, *flags]
        self._queue.enqueue(self._request)
        self._queue.synchronize()
        active, scaled, scales = self._numbers[:3].tolist()
        rows = self._numbers[3:].reshape(len(fates), len(self._names))
        heard = Fates(*(set(compress(self._names, row)) for row in rows))
        return Tally(int(active), scales / scaled if scaled else None, heard)

    def abort(self) -> None:
        self._queue.abort()
        self._request.free()


def when_all_have_joined(ddp: DistributedDataParallel, method: Callable[[], None]) -> None:
    """Calls `method` on every rank at the end of each Join, for as long as its object lives."""
    model, reference = weakref.ref(ddp), weakref.WeakMethod(method)
    ddps_own, earlier = type(ddp).join_hook, vars(ddp).get("join_hook")

    def join_hook(**options: Any) -> JoinHook:
        return _Followed(earlier(**options) if earlier else ddps_own(model(), **options), reference)

    ddp.join_hook = join_hook


class _Followed(JoinHook):  # type: ignore[misc]
    def __init__(self, hook: JoinHook, method: "weakref.WeakMethod[Callable[[], None]]") -> None:
        self._hook, self._method = hook, method

    def main_hook(self) -> None:
        self._hook.main_hook()

    def post_hook(self, is_last_joiner: bool) -> None:
        self._hook.post_hook(is_last_joiner)
        if method := self._method():
            method()
