"""One buffer through which a group's tensors pass, and the matched requests that are bound to it.

Lengths are rounded up to a few size classes, and a long tensor goes in pieces, so few requests
serve all sizes. The least recently used are freed. That depends only on the sequence of calls,
which the ranks share, so they free the same requests without a message.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from mpistream._api.comm import Comm
from mpistream._api.matching import match
from mpistream._api.queue import Queue
from mpistream._api.request import Request

_MOST_REQUESTS = 512
_SMALLEST_CLASS = 64  # bytes
_CLASSES_IN_AN_OCTAVE = 8
_LATENCY_BOUND = 4096  # Up to this many bytes, an octave is one class.


def size_class(nbytes: int) -> int:
    """Rounds up by at most an eighth, except where padding costs nothing."""
    octave = 1 << (max(nbytes, _SMALLEST_CLASS) - 1).bit_length()
    step = octave if octave <= _LATENCY_BOUND else octave // (2 * _CLASSES_IN_AN_OCTAVE)
    return -(-nbytes // step) * step


class TimedQueue(Queue):
    """A queue with its group's time-out."""

    def __init__(self, timeout: float, stream: Any = None) -> None:
        self._timeout = timeout
        super().__init__(stream)


class Slot(NamedTuple):
    request: Request
    matrix: torch.Tensor  # It is the front of the buffer.
    own: torch.Tensor  # It is this rank's row, or the only one.


# Makes a request from the Comm, a matrix, this rank's row of it, and the other arguments.
Init = Callable[..., Request]


class Staging:
    """`capacity` is the buffer's size, and `budget` bounds the total size of the requests' vectors.

    A request's scratch memory is proportional to its vector, so the budget bounds that too.
    """

    def __init__(
        self, comm: Comm, queue: Queue, device: torch.device, capacity: int, budget: int
    ) -> None:
        self.comm, self.queue, self.capacity = comm, queue, capacity
        self.rank, self.size = comm.rank, comm.size
        self.meet_peers: Callable[[], None] = lambda: (
            None
        )  # It comes before a call that needs them.
        with torch.inference_mode(False):
            self._buffer = comm.zeros(capacity, torch.uint8, like=torch.empty(0, device=device))
        self._slots: OrderedDict[Hashable, Slot] = OrderedDict()
        self._room, self._is_on_host = budget, device.type == "cpu"

    def longest_row(self, dtype: torch.dtype, rows: int = 1) -> int:
        """Returns a power of two, which is a size class."""
        return int(1 << (self.capacity // rows).bit_length() - 1) // int(dtype.itemsize)

    def padded(self, dtype: torch.dtype, length: int) -> int:
        return size_class(length * dtype.itemsize) // int(dtype.itemsize)

    def slot(
        self, init: Init, dtype: torch.dtype, rows: int, length: int, *arguments: Hashable
    ) -> Slot:
        key = init, dtype, rows, length, arguments
        if (slot := self._slots.get(key)) is not None:
            self._slots.move_to_end(key)
            return slot
        self.meet_peers()
        self.queue.synchronize()  # A GPU may not allocate or free behind a wait.
        nbytes = rows * length * dtype.itemsize
        while self._slots and (self._room < nbytes or len(self._slots) == _MOST_REQUESTS):
            self._free_oldest()
        with torch.inference_mode(False):
            matrix = self._buffer[:nbytes].view(dtype).view(rows, length)
            own = matrix[self.rank if rows == self.size else 0]
            request = init(self.comm, matrix, own, *arguments)
        match(request)
        request._may_move = False  # Nobody else can resize the buffer, so no start need look.
        self._room -= nbytes
        slot = self._slots[key] = Slot(request, matrix, own)
        return slot

    def run(self, request: Request) -> None:
        """Afterwards the caller may copy the result: at once, or in the GPU's stream."""
        self.queue.enqueue(request)
        if self._is_on_host:
            self.queue.synchronize()

    def _free_oldest(self) -> None:
        _, slot = self._slots.popitem(last=False)
        self._room += slot.matrix.nbytes
        slot.request.free()
