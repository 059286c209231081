"""One end of a way by which GPU tensors go from one rank to another, in a stream of its own.

Both ends turn the same transfers into the same numbered steps, and tell each other how many have
run. Streams share a GPU's hardware queues, so a kernel that waits may hold up the one that its peer
needs. A step is therefore enqueued only once the peer's step that it waits for has run, unless the
program has asked to wait for it.
"""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch

from mpistream._api.comm import Comm
from mpistream._api.event import Event
from mpistream._base.errors import PeerError
from mpistream.torch._backend.collectives import put, take
from mpistream.torch._backend.health import Health
from mpistream.torch._backend.rings import SLOTS, Ring
from mpistream.torch._backend.staging import size_class
from mpistream.torch._backend.tensors import Flat, pieces
from mpistream.torch._backend.transfer import Transfer
from mpistream.torch._backend.worker import Worker
from mpistream.torch._side_stream import SideStream

_LONGEST_PIECE, _BUDGET, _MOST_RINGS = 16 << 20, 256 << 20, 32
_FIRST_TAG = 2  # The host's links and the probes have the lower ones.


@dataclass(slots=True)
class _Step:
    """It opens a ring, or moves a piece. With no piece, it only ends a slot's last receive."""

    number: int
    transfer: Transfer
    ring: Ring
    slot: int | None = None  # None opens the ring.
    after: int = 0  # the step that leaves the slot empty
    piece: slice | None = None
    evicted: list[Ring] = field(default_factory=list)


class GpuLink:
    """`report` tells the peer how many steps have run here."""

    def __init__(
        self,
        comm: Comm,
        health: Health,
        device: torch.device,
        ends: tuple[int, bool, int],  # the peer, whether this end sends, and the link's number
        report: Callable[[int], None],
    ) -> None:
        self.peer, self.is_send, self._number = ends
        self.run_by_peer = self._planned = self._enqueued = self._run = self._due = 0  # steps
        self.loss: str | None = None  # why the peer has gone, with nothing owed
        self._steps: deque[_Step] = deque()  # those that have not been enqueued
        # Each ring has the last step of each of its slots, and the next slot to use comes first.
        self._rings: OrderedDict[int, tuple[Ring, deque[tuple[int, int]]]] = OrderedDict()
        self._vector = torch.empty(0)  # the elements of the transfer that is under way
        self._comm, self._health, self._report = comm, health, report
        self._enqueueing = threading.Lock()
        with torch.cuda.device(device):
            self._stream = SideStream(device).stream
            self._queue = health.new_queue(self._stream)
        self.worker = Worker("ms-torch-link")

    def add(self, transfer: Transfer) -> None:
        """Plans the transfer's steps. Calls of this must not overlap."""
        steps: list[_Step] = []

        def plan(ring: Ring, slots: deque[tuple[int, int]], piece: slice | None) -> None:
            number, (slot, after) = self._planned + len(steps), slots.popleft()
            steps.append(_Step(number, transfer, ring, slot, after, piece))
            slots.append((slot, number))

        itemsize = transfer.dtype.itemsize
        for piece in pieces(max(transfer.length, 1), _LONGEST_PIECE // itemsize):
            nbytes = size_class((piece.stop - piece.start) * itemsize)
            if nbytes not in self._rings:
                evicted = []
                while self._lacks_room_for(nbytes):
                    ring, slots = self._rings.popitem(last=False)[1]
                    evicted.append(ring)
                    for _ in range(SLOTS):
                        plan(ring, slots, None)
                tag = _FIRST_TAG + 2 * SLOTS * self._number
                ring = Ring(self._queue, nbytes, self.peer, self.is_send, tag)
                number = self._planned + len(steps)
                steps.append(_Step(number, transfer, ring, evicted=evicted))
                self._rings[nbytes] = ring, deque((slot, number) for slot in range(SLOTS))
            self._rings.move_to_end(nbytes)
            plan(*self._rings[nbytes], piece)
        self._planned = transfer.end = self._planned + len(steps)
        self._steps.extend(steps)

    def count_on(self, transfer: Transfer) -> None:
        """Notes that both ends will run it, since it is paired or has been waited for."""
        self._due = max(self._due, transfer.end)

    def oldest(self) -> Transfer | None:
        """The first transfer that has not been enqueued."""
        try:
            return self._steps[0].transfer
        except IndexError:
            return None

    def needs_host(self) -> bool:
        """Whether the peer could be left waiting, if nothing more were enqueued here."""
        return any(
            self.is_send or step.slot is None or step.after >= self._enqueued
            for step in list(self._steps)
        )

    def needs_peer(self) -> bool:
        return bool(self._steps) or self.is_owed()

    def is_owed(self) -> bool:
        """A receiver still sends credits, so a sender may not leave before it has heard of them."""
        return (self.run_by_peer if self.is_send else self._enqueued) < self._due

    def is_settled(self) -> bool:
        return self._run >= self._due and not self.is_owed()

    def advance(self, through: float = 0, is_patient: bool = False) -> None:
        """Enqueues the steps that will not wait, and all before `through`."""
        if not self._steps or not self._enqueueing.acquire(blocking=is_patient):
            return
        ended: list[Transfer] = []
        failed: set[Transfer] = set()
        try:
            self._health.check()
            if self.loss is not None:
                raise PeerError(self.loss)
            while self._steps and self._take(step := self._steps[0], step.number < through):
                self._steps.popleft()
                if self._enqueued == step.transfer.end:
                    ended.append(step.transfer)
        except BaseException as error:
            if isinstance(error, PeerError) and not self.is_owed():
                self.loss = str(error)
                cause: BaseException = PeerError(f"{self.oldest()}: {error}")
            else:
                cause = self._health.fail(error, str(self.oldest()))
            while self._steps:
                failed.add(self._steps.popleft().transfer)
            if not isinstance(error, Exception):
                raise
        finally:
            self._enqueueing.release()  # The jobs' callbacks may make calls.
            for transfer in ended:
                transfer.job.set_result(None)
            for transfer in failed:
                transfer.fail(cause)

    def _lacks_room_for(self, nbytes: int) -> bool:
        return len(self._rings) == _MOST_RINGS or SLOTS * (sum(self._rings) + nbytes) > _BUDGET

    def _may_take(self, step: _Step, is_awaited: bool) -> bool:
        if step.slot is None:
            return self._run == step.number  # A GPU may not allocate or free behind a wait.
        return is_awaited or (step.after if self.is_send else step.number) < self.run_by_peer

    def _take(self, step: _Step, is_awaited: bool) -> bool:
        if not self._may_take(step, is_awaited):
            return False
        # Without the first, leaving the second would open GPU 0 on a new thread.
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            if step.slot is None:
                while step.evicted:
                    step.evicted.pop().free()
                if not step.ring.try_to_open(self._comm, self._stream.device):
                    return False
            elif step.piece is None:
                step.ring.transfer(step.slot)
            else:
                self._move(step, step.slot, step.piece)
            event = self._queue.enqueue_event()
        self._enqueued = step.number + 1
        self.worker.submit(partial(self._report_after, event, self._enqueued))
        return True

    def _move(self, step: _Step, slot: int, piece: slice) -> None:
        transfer, tensor = step.transfer, step.transfer.tensor
        assert tensor is not None
        row = step.ring.slot(slot).view(transfer.dtype)
        is_last = step.number + 1 == transfer.end
        if not self.is_send:
            step.ring.transfer(slot)
        with Flat() as flat:
            if piece.start == 0:
                self._stream.wait_event(transfer.ready)
                tensor.record_stream(self._stream)
                self._vector = flat.vector(tensor)
            (put if self.is_send else take)(row, self._vector, piece)
            if is_last and not (self.is_send or tensor.is_contiguous()):
                tensor.data.copy_(self._vector.view(tensor.shape))
        if is_last:
            transfer.done, transfer.tensor = self._stream.record_event(), None
            self._vector = torch.empty(0)
        (step.ring.transfer if self.is_send else step.ring.give_back)(slot)

    def _report_after(self, event: Event, count: int) -> None:
        try:
            event.wait()
            self._report(count)
            self._run = count
        except Exception as error:
            whom = f"{'a send to' if self.is_send else 'a receive from'} rank {self.peer}"
            self._health.fail(error, f"{whom} on the GPU")
