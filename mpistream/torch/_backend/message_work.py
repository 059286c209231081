"""The handle that a send or a receive returns."""

from functools import partial

import torch

from mpistream._runtime.waiting import poll_until
from mpistream.torch._backend.errors import for_torch
from mpistream.torch._backend.messages import Messages
from mpistream.torch._backend.transfer import Transfer
from mpistream.torch._backend.work import HostWork, ran_out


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
            self._transfer.is_known_done = True
            torch.cuda.current_stream(self._device).wait_event(self._transfer.done)

    def is_completed(self) -> bool:
        done = self._transfer.done if (has_ended := super().is_completed()) else None
        if done is None or not done.query():
            return has_ended and done is None
        self._transfer.is_known_done = True
        return True

    def _source_rank(self) -> int | None:
        return self._transfer.peer

    source_rank = _source_rank
