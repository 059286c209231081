"""One end of the way by which host tensors go from one rank to another."""

from functools import partial

import torch

from mpistream._api.comm import Comm
from mpistream._api.request import Request
from mpistream.torch._backend.collectives import put, take
from mpistream.torch._backend.health import Health
from mpistream.torch._backend.staging import Staging
from mpistream.torch._backend.tensors import HOST, Flat, pieces
from mpistream.torch._backend.transfer import Transfer
from mpistream.torch._backend.worker import Worker

_CAPACITY, _BUDGET = 2 << 20, 64 << 20


def _end_init(comm: Comm, _: torch.Tensor, own: torch.Tensor, peer: int, is_send: bool) -> Request:
    return (comm.send_init if is_send else comm.recv_init)(own.view(torch.uint8), peer)


class HostLink:
    """Its worker moves the transfers in the order in which they were paired."""

    def __init__(self, comm: Comm, health: Health) -> None:
        self._staging = Staging(comm, health.new_queue(), HOST, _CAPACITY, _BUDGET)
        self._health = health
        self.worker = Worker("ms-torch-link")

    def add(self, transfer: Transfer, length: int) -> None:
        self.worker.submit(partial(self._move, transfer, length), transfer.job)

    def _move(self, transfer: Transfer, length: int) -> None:
        tensor, transfer.tensor = transfer.tensor, None
        assert tensor is not None
        staging, dtype, is_send = self._staging, tensor.dtype, transfer.is_send
        self._health.check()
        try:
            with Flat() as flat:
                vector = flat.vector(tensor, is_written=not is_send)
                for piece in pieces(length, staging.longest_row(dtype)):
                    padded = staging.padded(dtype, piece.stop - piece.start)
                    slot = staging.slot(_end_init, dtype, 1, padded, transfer.peer, is_send)
                    if is_send:
                        put(slot.own, vector, piece)
                    staging.run(slot.request)
                    if not is_send:
                        take(slot.own, vector, piece)
        except BaseException as error:
            raise self._health.fail(error, str(transfer)) from None
