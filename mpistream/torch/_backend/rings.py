"""The matched requests through which pieces of one size class go from one GPU to another.

The receiver has a few slots, and keeps a receive started on each. It sends a credit for each slot
that it has emptied. So a send waits only for that credit, and not for the receiver's next call.
"""

import torch

from mpistream._api.comm import Comm
from mpistream._api.matching import Matching, imatch
from mpistream._api.queue import Queue
from mpistream._api.request import Request

SLOTS = 4
_CREDIT_BYTES = 8


class Ring:
    """Its methods need the queue's stream to be current. Each slot has two tags from `tag` on."""

    def __init__(self, queue: Queue, nbytes: int, peer: int, is_send: bool, tag: int) -> None:
        self.nbytes = nbytes
        self._queue, self._peer, self._is_send, self._tag = queue, peer, is_send, tag
        self._slots: list[torch.Tensor] = []
        self._data: list[Request] = []
        self._credits: list[Request] = []
        self._matching: Matching | None = None

    def try_to_open(self, comm: Comm, device: torch.device) -> bool:
        """Advances the match, and returns whether it has ended."""
        self._matching = self._matching or self._begin_match(comm, device)
        if not self._matching.test():
            return False
        for request in (*self._data, *self._credits):
            request._may_move = False  # Nobody else can resize the buffer, so no start need look.
        if not self._is_send:
            self._queue.enqueue_start(*self._data)
            self._queue.enqueue(*self._credits)
        return True

    def slot(self, index: int) -> torch.Tensor:
        return self._slots[index]

    def transfer(self, index: int) -> None:
        if self._is_send:
            self._queue.enqueue(self._credits[index])
            self._queue.enqueue(self._data[index])
        else:
            self._queue.enqueue_wait(self._data[index])

    def give_back(self, index: int) -> None:
        """Lets the sender fill the slot again."""
        self._queue.enqueue_start(self._data[index])
        self._queue.enqueue(self._credits[index])

    def free(self) -> None:
        for request in (*self._data, *self._credits):
            request.free()
        self._slots.clear()

    def _begin_match(self, comm: Comm, device: torch.device) -> Matching:
        rows = 1 if self._is_send else SLOTS  # A send has ended before the next piece is copied.
        sizes = [self.nbytes] * rows + [_CREDIT_BYTES] * SLOTS
        with torch.inference_mode(False):
            like = torch.empty(0, device=device)
            parts = comm.zeros(sum(sizes), torch.uint8, like=like).split(sizes)
        self._slots = [parts[index % rows] for index in range(SLOTS)]
        for index, (slot, credit) in enumerate(zip(self._slots, parts[rows:], strict=True)):
            peer, tag = self._peer, self._tag + 2 * index
            if self._is_send:
                self._data.append(comm.send_init(slot, peer, tag, ready=True))
                self._credits.append(comm.recv_init(credit, peer, tag + 1))
            else:
                self._data.append(comm.recv_init(slot, peer, tag))
                self._credits.append(comm.send_init(credit, peer, tag + 1, ready=True))
        return imatch(*self._data, *self._credits)
