"""Sends and receives, which torch pairs by tag and may take from any source.

A matched request has neither, so the two ends first pair through MPI: the sender makes an offer,
and the receiver accepts it. The data then takes the link from the one rank to the other, in the
order of acceptance.
"""

import itertools
import threading
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from mpistream._api.comm import Comm
from mpistream._api.matching import Matching, imatch
from mpistream._base.errors import Error, MatchError, PeerError, Timeout
from mpistream._base.native import lib
from mpistream._runtime.waiting import poll_until
from mpistream.torch._backend.errors import for_torch
from mpistream.torch._backend.health import Health
from mpistream.torch._backend.links import PROBE, GpuLink, HostLink, Link, Transfer
from mpistream.torch._backend.work import HostWork, ran_out, wait_briefly
from mpistream.torch._backend.worker import Worker

_CONTROL = 0  # It is the tag of offers and answers, which no collective call has as its number.
_PROBE_AFTER = 0.25
_SHORTEST_SLEEP, _LONGEST_SLEEP = 0.0001, 0.002


@dataclass(frozen=True)
class _Offer:
    source: int
    number: int
    tag: int
    length: int
    dtype: torch.dtype
    is_on_gpu: bool


@dataclass(frozen=True)
class _Answer:
    number: int
    objection: str | None
    is_between_gpus: bool


class Messages:
    def __init__(self, comm: Comm, health: Health) -> None:
        self._comm, self._context, self._health = comm, comm._open_context(), health
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._sends: dict[int, Transfer] = {}  # These three hold what has not been paired.
        self._receives: list[Transfer] = []
        self._offers: list[_Offer] = []
        self._failed: list[tuple[Transfer, BaseException]] = []  # to complete without the lock
        self._links: dict[tuple[int, bool, bool], Link] = {}
        self._gpu: torch.device | None = (
            None  # The first. Any other's tensors take the host's links.
        )
        self._probes: dict[int, Matching] = {}
        self._next_probe = 0.0
        self._poller: Worker | None = None
        self._is_polling = False

    def post(self, tensor: torch.Tensor, peer: int | None, tag: int, is_send: bool) -> Transfer:
        ready = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None
        transfer = Transfer(tensor, peer, tag, is_send, ready)
        with self._lock:
            self._health.check()
            if tensor.is_cuda and self._gpu is None:
                self._gpu = tensor.device
            if is_send:
                assert peer is not None
                self._sends[number := next(self._numbers)] = transfer
                terms = tensor.numel(), tensor.dtype, tensor.device == self._gpu
                offer = _Offer(self._comm.rank, number, tag, *terms)
                self._context.send_object(offer, peer, _CONTROL)
            else:
                self._receives.append(transfer)
            if not self._is_polling:
                self._is_polling = True
                self._poller = self._poller or Worker("ms-torch-pairing")
                self._poller.submit(self._poll_while_needed)
        self._poll()
        return transfer

    def finish(self, transfer: Transfer, seconds: float | None = None) -> None:
        """As in Gloo, the group's time-out counts from the wait, and not from the call."""

        def is_paired() -> bool:
            if transfer.link is None and not transfer.job.done():
                self._poll()
            return transfer.link is not None or transfer.job.done()

        if not poll_until(is_paired, self._health.timeout if seconds is None else seconds):
            if seconds is not None:
                raise ran_out(seconds)
            problem = f"it had no partner after {self._health.timeout:g} s (MPISTREAM_TIMEOUT)"
            raise self._health.fail(Timeout(problem), str(transfer))
        if transfer.link is not None and seconds is None:
            transfer.link.worker.finish(transfer.job)
        else:
            wait_briefly(transfer.job, seconds or self._health.timeout)

    def drain(self) -> None:
        """Waits for the transfers that have been paired."""
        for link in list(self._links.values()):
            link.worker.run(link.settle)

    def stop(self) -> None:
        """Call it once the group has ended. What has not been paired then fails."""
        self._poll()
        self.drain()
        for worker in [self._poller, *(link.worker for link in self._links.values())]:
            if worker is not None:
                worker.stop()
        self._links.clear()
        self._probes.clear()

    def _poll_while_needed(self) -> None:
        """A peer may be waiting for a transfer that this rank's caller is not."""
        sleep = _SHORTEST_SLEEP
        while self._is_polling:
            time.sleep(sleep)
            sleep = _SHORTEST_SLEEP if self._poll() else min(1.5 * sleep, _LONGEST_SLEEP)
            with self._lock:
                if not (self._sends or self._receives):
                    self._is_polling = False
                    return

    def _poll(self) -> bool:
        """Returns whether anything had arrived."""
        with self._lock:
            has_news = False
            try:
                self._health.check()
                has_news = self._read()
                self._look_for_leavers()
            except Exception as error:
                cause = self._health.fail(error, "a send or a receive")
                self._failed += [(one, cause) for one in (*self._sends.values(), *self._receives)]
                self._sends, self._receives = {}, []
            failed, self._failed = self._failed, []
        for transfer, cause in failed:
            transfer.tensor = None
            transfer.job.set_exception(cause)
        return has_news

    def _read(self) -> bool:
        has_news = False
        while probed := self._context.mpi.improbe(tag=_CONTROL):
            has_news, message = True, probed.recv()
            if isinstance(message, _Offer):
                self._offers.append(message)
                continue
            send = self._sends.pop(message.number)
            assert send.tensor is not None
            self._pair(send, send.tensor.numel(), message)
        for offer in list(self._offers) if self._receives else ():
            for receive in self._receives:
                if receive.tag == offer.tag and receive.peer in (offer.source, None):
                    self._accept(offer, receive)
                    break
        return has_news

    def _accept(self, offer: _Offer, receive: Transfer) -> None:
        self._offers.remove(offer)
        self._receives.remove(receive)
        receive.peer, tensor, objection = offer.source, receive.tensor, None
        assert tensor is not None
        if tensor.dtype != offer.dtype or tensor.numel() < offer.length:
            objection = (
                f"rank {offer.source} sends {offer.length} x {offer.dtype} with tag {offer.tag}, "
                f"but rank {self._comm.rank} receives {tensor.numel()} x {tensor.dtype}"
            )
        answer = _Answer(offer.number, objection, offer.is_on_gpu and tensor.device == self._gpu)
        self._context.send_object(answer, offer.source, _CONTROL)
        self._pair(receive, offer.length, answer)

    def _new_link(self, is_between_gpus: bool) -> Link:
        if is_between_gpus:
            return GpuLink(self._comm, self._health, self._gpu)
        return HostLink(self._comm, self._health)

    def _pair(self, transfer: Transfer, length: int, answer: _Answer) -> None:
        if answer.objection is not None:
            self._failed.append((transfer, MatchError(answer.objection)))
            return
        assert transfer.peer is not None
        key = transfer.peer, transfer.is_send, answer.is_between_gpus
        try:
            link = self._links[key] = self._links.get(key) or self._new_link(answer.is_between_gpus)
        except Exception as error:
            self._failed.append((transfer, self._health.fail(error, str(transfer))))
            return
        link.worker.submit(partial(link.move, transfer, length), transfer.job)
        transfer.link = link

    def _look_for_leavers(self) -> None:
        """Fails the transfers that no rank is left to pair with. Other ranks may leave early."""
        if (now := time.monotonic()) < self._next_probe:
            return
        self._next_probe = now + _PROBE_AFTER
        self._context.check_leavers(lib.MS_SERIES_CALLS, 0)  # for a rank that died or failed
        others = [rank for rank in range(self._comm.size) if rank != self._comm.rank]
        hopeless: dict[Transfer, Error] = {}
        for transfer in (*self._sends.values(), *self._receives):
            peers = others if transfer.peer is None else [transfer.peer]
            if now - transfer.posted > _PROBE_AFTER and peers and all(map(self._why_gone, peers)):
                hopeless[transfer] = PeerError(f"{transfer}: {self._why_gone(peers[0])}")
        if hopeless:
            self._read()  # A peer may have sent its last word just before it left.
            self._failed += [
                (one, error)
                for one, error in hopeless.items()
                if one in self._receives or one in self._sends.values()
            ]
            self._sends = {n: one for n, one in self._sends.items() if one not in hopeless}
            self._receives = [one for one in self._receives if one not in hopeless]

    def _why_gone(self, peer: int) -> str | None:
        """A rank that has left refuses every match, even one that it would never have made."""
        if peer not in self._probes:
            self._probes[peer] = imatch(self._comm.recv_init(np.empty(0, np.uint8), peer, PROBE))
        try:
            self._probes[peer].test()
        except PeerError as error:
            return str(error).partition(": ")[2] or str(error)
        return None


class MessageWork(HostWork):
    def __init__(self, messages: Messages, transfer: Transfer, tensor: torch.Tensor) -> None:
        super().__init__([tensor], transfer.job, partial(messages.finish, transfer))
        self._transfer, self._device = transfer, tensor.device

    def _wait(self, seconds: float | None) -> None:
        super()._wait(seconds)
        self._order_stream()
        if seconds and not poll_until(self.is_completed, seconds):
            raise for_torch(ran_out(seconds))

    def _order_stream(self) -> None:
        if self._transfer.done is not None:
            torch.cuda.current_stream(self._device).wait_event(self._transfer.done)

    def is_completed(self) -> bool:
        done = self._transfer.done if (has_ended := super().is_completed()) else None
        return has_ended and (done is None or bool(done.query()))

    def _source_rank(self) -> int | None:
        return self._transfer.peer

    source_rank = _source_rank
