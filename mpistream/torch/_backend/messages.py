"""Sends and receives, which torch pairs by tag and may take from any source.

A matched request has neither, so the two ends pair through MPI: the sender makes an offer, and the
receiver answers. The data takes a link from the one rank to the other. Where a link keeps the order
of the calls, the data does not wait for the pairing, which then only checks that the ends agree.
"""

import itertools
import math
import threading
import time
from collections.abc import Callable, Mapping

import torch

from mpistream._api.comm import Comm
from mpistream._base.errors import Error, MatchError, PeerError, Timeout
from mpistream._base.native import lib
from mpistream._runtime.waiting import poll_until
from mpistream.torch._backend.gpu_link import GpuLink
from mpistream.torch._backend.health import Health
from mpistream.torch._backend.host_link import HostLink
from mpistream.torch._backend.leavers import Leavers
from mpistream.torch._backend.links import SHARED, End, Links
from mpistream.torch._backend.offers import Answer, Offer, Progress, objection_to
from mpistream.torch._backend.transfer import Transfer
from mpistream.torch._backend.work import ran_out, wait_briefly
from mpistream.torch._backend.worker import Worker

_CONTROL = 0  # It is the tag of offers and the rest, which no collective call has as its number.
_PROBE_AFTER = 0.25
_SHORTEST_SLEEP, _LONGEST_SLEEP = 0.0001, 0.002
_CALL = "a send or a receive"

_on_gpus: set["Messages"] = set()  # Their streams share the hardware, whatever the group.


class Messages:
    def __init__(self, comm: Comm, health: Health) -> None:
        self._comm, self._context, self._health = comm, comm._open_context(), health
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._sends: dict[int, Transfer] = {}  # These three hold what has not been paired.
        self._receives: list[Transfer] = []
        self._offers: list[Offer] = []
        self._failed: list[tuple[Transfer, BaseException]] = []  # to complete without the lock
        self._links, self._leavers = Links(comm, health, self._report), Leavers(comm)
        self._next_probe = 0.0
        self._poller: Worker | None = None
        self._is_polling = False

    def post(self, tensor: torch.Tensor, peer: int | None, tag: int, is_send: bool) -> Transfer:
        ready = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None
        transfer = Transfer(tensor.data, peer, tag, is_send, tensor.numel(), tensor.dtype, ready)
        with self._lock:
            self._health.check()
            if tensor.is_cuda:
                self._links.check_gpu(tensor.device)
                _on_gpus.add(self)
            if is_send:
                self._offer(transfer)
            else:
                self._receives.append(transfer)
                self._link_receives()
            if not self._is_polling:
                self._is_polling = True
                self._poller = self._poller or Worker("ms-torch-pairing")
                self._poller.submit(self._poll_while_needed)
        self._poll()
        return transfer

    def finish(self, transfer: Transfer, seconds: float | None = None) -> None:
        """As in Gloo, the group's time-out counts from the wait, and not from the call."""

        def is_under_way() -> bool:
            if transfer.job.done() or isinstance(self._links.of(transfer), HostLink):
                return True
            self._poll()
            link = self._links.of(transfer)
            if isinstance(link, GpuLink) and seconds is None and _may_run_ahead(link):
                link.advance(transfer.end, is_patient=True)
            return transfer.job.done() or isinstance(link, HostLink)

        try:
            if not poll_until(is_under_way, self._health.timeout if seconds is None else seconds):
                if seconds is not None:
                    raise ran_out(seconds)
                raise self._health.fail(self._no_partner(), str(transfer))
            link = self._links.of(transfer)
            if isinstance(link, HostLink) and seconds is None:
                link.worker.finish(transfer.job)
            else:
                wait_briefly(transfer.job, seconds or self._health.timeout)
            if isinstance(link, GpuLink):
                transfer.is_awaited = True
                link.count_on(transfer)
                self._health.check()
        except Error as error:
            raise self._health.report(error) from None

    def drain(self, is_last: bool = False) -> None:
        """Waits for the transfers that have been paired or waited for. A failure is the group's."""

        def is_settled() -> bool:
            self._listen()  # The poller does the rest, as a job's callback may need this thread.
            is_unchecked = any(one.is_awaited for one in self._unpaired())
            are_settled = all(link.is_settled() for link in self._links.on_gpu.values())
            return self._health.failure is not None or (are_settled and not is_unchecked)

        for transfer in self._unpaired() if is_last else ():
            if transfer.is_known_done and isinstance(link := self._links.of(transfer), GpuLink):
                transfer.is_awaited = True
                link.count_on(transfer)
        for host_link in self._links.on_host.values():
            host_link.worker.run(lambda: None)
        if self._links.on_gpu and not poll_until(is_settled, self._health.timeout):
            self._health.fail(self._no_partner(), f"{_CALL} on the GPU")

    def stop(self) -> None:
        """Call it once the group has ended. What has not been paired then fails."""
        self._poll()
        self._links.stop()
        if self._poller is not None:
            self._poller.stop()
        self._leavers.clear()
        _on_gpus.discard(self)

    def needs_host(self, but_for: GpuLink | None = None) -> bool:
        """Whether a peer could be left waiting, if this group enqueued nothing more on a GPU."""
        return any(one.link is None and one.is_on_gpu for one in self._unpaired()) or any(
            link is not but_for and link.needs_host() for link in self._links.on_gpu.values()
        )

    def flush_sends(self) -> None:
        """Enqueues them in the order of the calls, as NCCL would, unless they may form a batch."""
        self._poll()
        waiting = [link for link in self._links.on_gpu.values() if link.needs_host()]
        for link in waiting if all(link.is_send for link in waiting) else ():
            link.advance(math.inf, is_patient=True)

    def _unpaired(self) -> list[Transfer]:
        return [*list(self._sends.values()), *list(self._receives)]

    def _no_partner(self) -> Timeout:
        return Timeout(f"it had no partner after {self._health.timeout:g} s (MPISTREAM_TIMEOUT)")

    def _offer(self, send: Transfer) -> None:
        assert send.peer is not None
        number, link = next(self._numbers), self._links.own_link(send)
        if link != SHARED:
            self._links.add(send, link, send.length)
        self._sends[number] = send
        terms = send.tag, send.length, send.dtype, send.is_on_gpu, link
        self._context.send_object(Offer(self._comm.rank, number, *terms), send.peer, _CONTROL)

    def _link_receives(self) -> None:
        """A receive must stay behind an earlier one with no link, which may take its message."""
        ahead: set[tuple[int | None, int]] = set()
        for one in self._receives if self._links.on_gpu else ():
            if one.link is None and one.is_on_gpu:
                link = self._links.own_link(one)
                if link == SHARED or ahead & {(one.peer, one.tag), (None, one.tag)}:
                    ahead.add((one.peer, one.tag))
                else:
                    self._links.add(one, link, one.length)

    def _report(self, end: End, steps: int) -> None:
        progress = Progress(End(self._comm.rank, not end.is_send, end.number), steps)
        self._context.send_object(progress, end.peer, _CONTROL)

    def _poll_while_needed(self) -> None:
        """A peer may be waiting for a transfer that this rank's caller is not."""
        sleep = _SHORTEST_SLEEP
        while self._is_polling:
            time.sleep(sleep)
            sleep = _SHORTEST_SLEEP if self._poll() else min(1.5 * sleep, _LONGEST_SLEEP)
            with self._lock:
                is_behind = any(link.oldest() for link in self._links.on_gpu.values())
                if not (self._sends or self._receives or self._failed or is_behind):
                    self._is_polling = False
                    return

    def _poll(self) -> bool:
        """Returns whether anything had arrived."""
        has_news = self._listen()
        with self._lock:
            failed, self._failed = self._failed, []
        for transfer, cause in failed:
            transfer.fail(cause)
        for link in self._links.on_gpu.values():
            link.advance()
        return has_news

    def _listen(self) -> bool:
        with self._lock:
            try:
                self._health.check()
                has_news = self._read()
                self._look_for_leavers()
            except Exception as error:
                self._give_up(dict.fromkeys(self._unpaired(), self._health.fail(error, _CALL)))
                return False
        return has_news

    def _give_up(self, causes: Mapping[Transfer, BaseException]) -> None:
        """A link fails its own transfers."""
        failing = [one for one in self._unpaired() if one in causes and one.link is None]
        self._failed += [(one, causes[one]) for one in failing]
        self._sends = {n: one for n, one in self._sends.items() if one not in causes}
        self._receives = [one for one in self._receives if one not in causes]

    def _read(self) -> bool:
        has_news = has_paired = False
        while probed := self._context.mpi.improbe(tag=_CONTROL):
            has_news, message = True, probed.recv()
            if isinstance(message, Offer):
                self._offers.append(message)
            elif isinstance(message, Progress):
                self._links.on_gpu[message.end].run_by_peer = message.steps
            else:
                send = self._sends[message.number]
                self._pair(send, SHARED, send.length, message)
                del self._sends[message.number]
        for offer in list(self._offers) if self._receives else ():
            for receive in self._receives:
                if receive.tag == offer.tag and receive.peer in (offer.source, None):
                    self._accept(offer, receive)
                    has_paired = True
                    break
        if has_paired:
            self._link_receives()
        return has_news

    def _accept(self, offer: Offer, receive: Transfer) -> None:
        receive.peer = offer.source
        objection = objection_to(offer, receive, self._comm.rank)
        answer = Answer(offer.number, objection, offer.is_on_gpu or receive.is_on_gpu)
        self._context.send_object(answer, offer.source, _CONTROL)
        self._pair(receive, offer.link, offer.length, answer)
        self._offers.remove(offer)
        self._receives.remove(receive)

    def _pair(self, transfer: Transfer, number: int, length: int, answer: Answer) -> None:
        if answer.objection is not None:
            if answer.involves_gpu:  # It may have begun, so the group must fail.
                raise MatchError(answer.objection)
            self._failed.append((transfer, MatchError(answer.objection)))
            return
        if transfer.link is None:
            self._links.add(transfer, number, length)
        if isinstance(link := self._links.of(transfer), GpuLink):
            link.count_on(transfer)

    def _look_for_leavers(self) -> None:
        """Fails the transfers that no rank is left to pair with. Other ranks may leave early."""
        if (now := time.monotonic()) < self._next_probe:
            return
        self._next_probe, why_gone = now + _PROBE_AFTER, self._leavers.why_gone
        self._context.check_leavers(lib.MS_SERIES_CALLS, 0)  # for a rank that died or failed
        others = [rank for rank in range(self._comm.size) if rank != self._comm.rank]
        hopeless: dict[Transfer, Error] = {}
        for transfer in self._unpaired():
            peers = others if transfer.peer is None else [transfer.peer]
            is_late = now - transfer.posted > _PROBE_AFTER and transfer.done is None
            if is_late and peers and all(map(why_gone, peers)):
                hopeless[transfer] = PeerError(f"{transfer}: {why_gone(peers[0])}")
        links = self._links.on_gpu.values()
        cut = [link for link in links if link.needs_peer() and why_gone(link.peer)]
        if hopeless or cut:
            self._read()  # A peer may have sent its last word just before it left.
            for link in cut:
                link.loss = why_gone(link.peer)
                if link.is_owed():
                    raise PeerError(link.loss)
            self._give_up(hopeless)


def _may_run_ahead(but_for: GpuLink | None = None) -> bool:
    """A wait in a stream could hold up whatever is enqueued later, so no peer may need that."""
    return not any(messages.needs_host(but_for) for messages in list(_on_gpus))


def make_way(may_go_on: Callable[[], bool]) -> None:
    """Call it before enqueueing a collective, which a peer may join only after our message."""
    if not _may_run_ahead():
        poll_until(lambda: may_go_on() or _may_run_ahead(), math.inf)
        for messages in list(_on_gpus):
            messages.flush_sends()
