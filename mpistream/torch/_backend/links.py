"""The ways from one rank to another, by which paired sends and receives move their data."""

import time
from concurrent import futures
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np
import torch

from mpistream._api.comm import Comm
from mpistream._api.event import Event
from mpistream._api.matching import match
from mpistream._api.request import Request
from mpistream._base.errors import Error
from mpistream.torch._backend.collectives import put, take
from mpistream.torch._backend.health import Health
from mpistream.torch._backend.staging import Staging
from mpistream.torch._backend.tensors import HOST, Flat, pieces
from mpistream.torch._backend.worker import Job, Worker
from mpistream.torch._side_stream import SideStream

_ON_HOST, _ON_A_GPU = (2 << 20, 64 << 20), (32 << 20, 256 << 20)  # a staging's size and budget
_HOST_DATA, PROBE, _GPU_DATA, _HAS_ROOM, _IS_ENQUEUED = range(5)  # tags. Nobody sends on PROBE.


@dataclass(eq=False)
class Transfer:
    tensor: torch.Tensor | None  # It is dropped at the end.
    peer: int | None  # A receive from any source has none until it is paired.
    tag: int
    is_send: bool
    ready: "torch.cuda.Event | None" = None  # It follows the caller's work on a GPU tensor.
    posted: float = field(default_factory=time.monotonic)
    job: Job = field(default_factory=futures.Future)
    link: "Link | None" = None
    done: "torch.cuda.Event | None" = None  # A GpuLink's job ends before this does.

    def __str__(self) -> str:
        whom = "any rank" if self.peer is None else f"rank {self.peer}"
        return f"{'a send to' if self.is_send else 'a receive from'} {whom} with tag {self.tag}"


def _end_init(
    comm: Comm, _: torch.Tensor, own: torch.Tensor, peer: int, is_send: bool, tag: int
) -> Request:
    if is_send:
        return comm.send_init(own.view(torch.uint8), peer, tag, ready=tag == _GPU_DATA)
    return comm.recv_init(own.view(torch.uint8), peer, tag)


class Link:
    """One end of a way. Its worker moves the transfers in the order in which they were paired."""

    def __init__(self, comm: Comm, health: Health) -> None:
        self._comm, self._health = comm, health
        self.worker = Worker("ms-torch-link")

    def move(self, transfer: Transfer, length: int) -> None:
        tensor, transfer.tensor = transfer.tensor, None
        assert tensor is not None
        self._health.check()
        try:
            self._move(transfer, tensor, length)
        except BaseException as error:
            raise self._health.fail(error, str(transfer)) from None

    def settle(self) -> None:
        """Waits for what is still running after its job. A failure goes to the group."""

    def _move(self, transfer: Transfer, tensor: torch.Tensor, length: int) -> None:
        raise NotImplementedError


class HostLink(Link):
    """If one end's tensor is on a GPU, it passes through the host."""

    def __init__(self, comm: Comm, health: Health) -> None:
        self._staging = Staging(comm, health.new_queue(), HOST, *_ON_HOST)
        self._side_streams: dict[torch.device, SideStream] = {}
        super().__init__(comm, health)

    def _move(self, transfer: Transfer, tensor: torch.Tensor, length: int) -> None:
        staging, dtype, is_send = self._staging, tensor.dtype, transfer.is_send
        stream = self._stream_after(transfer.ready, tensor.device)
        with torch.cuda.stream(stream) if stream else nullcontext(), Flat() as flat:
            vector = flat.vector(tensor, is_written=not is_send)
            for piece in pieces(length, staging.longest_row(dtype)):
                padded = staging.padded(dtype, piece.stop - piece.start)
                slot = staging.slot(_end_init, dtype, 1, padded, transfer.peer, is_send, _HOST_DATA)
                if is_send:
                    put(slot.own, vector, piece)
                staging.run(slot.request)
                if not is_send:
                    take(slot.own, vector, piece)
        if stream:
            stream.synchronize()

    def _stream_after(
        self, ready: "torch.cuda.Event | None", device: torch.device
    ) -> "torch.cuda.Stream | None":
        if ready is None:
            return None
        if device not in self._side_streams:
            self._side_streams[device] = SideStream(device)
        self._side_streams[device].stream.wait_event(ready)
        return self._side_streams[device].stream


class GpuLink(Link):
    """Enqueues a transfer between two GPUs in a side stream, and does not wait for it.

    Streams share a GPU's hardware queues, so two waits could hold up each other's sends. To rule
    that out, a send never waits, and a receive is enqueued only after its send. The hosts see to
    both, with two empty messages for each piece.
    """

    def __init__(self, comm: Comm, health: Health, device: torch.device) -> None:
        self._device = device
        self._staging: Staging | None = None
        self._last: Event | None = None  # It follows the latest piece.
        super().__init__(comm, health)

    def settle(self) -> None:
        if self._last is not None and self._health.failure is None:
            try:
                self._last.wait()
            except Error as error:
                self._health.fail(error, "a send or a receive on the GPU")

    def _open(self, peer: int, is_send: bool) -> Staging:
        comm, nothing = self._comm, np.empty(0, np.uint8)
        to_sender, to_receiver = (comm.recv_init, comm.send_init)[:: 1 if is_send else -1]
        self._has_room = to_sender(nothing, peer, _HAS_ROOM)
        self._is_enqueued = to_receiver(nothing, peer, _IS_ENQUEUED)
        match(self._has_room, self._is_enqueued)
        self._signals, self._stream = self._health.new_queue(), SideStream(self._device).stream
        with torch.cuda.stream(self._stream):
            queue = self._health.new_queue(self._stream)
            self._staging = Staging(comm, queue, self._device, *_ON_A_GPU)
        self._stream.synchronize()  # or the zeros could land on the first piece
        return self._staging

    def _signal(self, request: Request) -> None:
        self._signals.enqueue(request)
        self._signals.synchronize()

    def _move(self, transfer: Transfer, tensor: torch.Tensor, length: int) -> None:
        peer, dtype, is_send = transfer.peer, tensor.dtype, transfer.is_send
        assert peer is not None
        self._health.has_run_ahead = True
        with torch.cuda.device(self._device):
            staging = self._staging or self._open(peer, is_send)
        self._stream.wait_event(transfer.ready)
        tensor.record_stream(self._stream)
        with torch.cuda.stream(self._stream), Flat() as flat:
            vector = flat.vector(tensor, is_written=not is_send)
            for piece in pieces(length, staging.longest_row(dtype)):
                padded = staging.padded(dtype, piece.stop - piece.start)
                slot = staging.slot(_end_init, dtype, 1, padded, peer, is_send, _GPU_DATA)
                if self._last is not None:
                    self._last.wait()
                self._signal(self._has_room)
                if is_send:
                    put(slot.own, vector, piece)
                    staging.run(slot.request)
                self._signal(self._is_enqueued)
                if not is_send:
                    staging.run(slot.request)
                    take(slot.own, vector, piece)
                self._last = staging.queue.enqueue_event()
        transfer.done = self._stream.record_event()
