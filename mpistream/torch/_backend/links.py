"""A group's links to other ranks, and the choice of one for each transfer.

Between GPUs, each of the first few tags that a rank sends to a peer has a link of its own. Both
ends put their transfers on it as they are called, so neither need wait for the other's host. The
remaining tags share a link, as do host tensors, and go on it in the order in which they are paired.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from mpistream._api.comm import Comm
from mpistream._base.errors import UsageError
from mpistream.torch._backend.gpu_link import GpuLink
from mpistream.torch._backend.health import Health
from mpistream.torch._backend.host_link import HostLink
from mpistream.torch._backend.transfer import Transfer

SHARED = 0  # a link's number
_OWN_LINKS = 8


class End(NamedTuple):
    peer: int
    is_send: bool
    number: int


class Links:
    """Calls of `add` must not overlap. Other threads may read the tables, which are replaced."""

    def __init__(self, comm: Comm, health: Health, report: Callable[[End, int], None]) -> None:
        self._comm, self._health, self._report = comm, health, report
        self.on_host: dict[End, HostLink] = {}
        self.on_gpu: dict[End, GpuLink] = {}
        self._numbers: dict[tuple[int | None, bool], dict[int, int]] = {}  # by tag
        self._gpu: torch.device | None = None

    def check_gpu(self, device: torch.device) -> None:
        self._gpu = self._gpu or device
        if device != self._gpu:
            raise UsageError(
                f"a tensor is on {device}, but this group has sent or received on {self._gpu}; "
                "copy it there, or use another group"
            )

    def own_link(self, transfer: Transfer) -> int:
        """Returns the number of the link that its tag has to itself, or SHARED."""
        if not transfer.is_on_gpu:
            return SHARED
        numbers = self._numbers.get((transfer.peer, transfer.is_send), {})
        if transfer.is_send and len(numbers) < _OWN_LINKS:
            return numbers.get(transfer.tag, len(numbers) + 1)
        return numbers.get(transfer.tag, SHARED)

    def add(self, transfer: Transfer, number: int, length: int) -> None:
        assert transfer.peer is not None
        end = End(transfer.peer, transfer.is_send, number)
        if self._gpu is None or not transfer.is_on_gpu:
            if end not in self.on_host:
                self.on_host = self.on_host | {end: HostLink(self._comm, self._health)}
            self.on_host[end].add(transfer, length)
        else:
            if end not in self.on_gpu:
                report = partial(self._report, end)
                link = GpuLink(self._comm, self._health, self._gpu, end, report)
                self.on_gpu, self._health.has_run_ahead = self.on_gpu | {end: link}, True
                if number != SHARED:
                    self._numbers.setdefault(end[:2], {})[transfer.tag] = number
            self.on_gpu[end].add(transfer)
        transfer.link = number

    def of(self, transfer: Transfer) -> HostLink | GpuLink | None:
        if transfer.link is None or transfer.peer is None:
            return None
        end = End(transfer.peer, transfer.is_send, transfer.link)
        return (self.on_gpu if transfer.is_on_gpu else self.on_host).get(end)

    def stop(self) -> None:
        """Call it once the group has ended. What has not been moved then fails."""
        for gpu_link in self.on_gpu.values():
            gpu_link.advance(is_patient=True)
        links: list[HostLink | GpuLink] = [*self.on_host.values(), *self.on_gpu.values()]
        for link in links:
            link.worker.run(lambda: None)
            link.worker.stop()
        self.on_host, self.on_gpu = {}, {}
