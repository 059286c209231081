"""Torch's `monitored_barrier`, in which rank 0 names the ranks that did not come."""

import time

import torch

from mpistream._base.errors import PeerError, Timeout
from mpistream.torch._backend.health import Health
from mpistream.torch._backend.messages import Messages
from mpistream.torch._backend.tensors import HOST
from mpistream.torch._backend.transfer import Transfer

_TAG = -1  # A user's tags are not negative.
_CALL = "monitored_barrier"


def barrier(
    messages: Messages, health: Health, rank: int, size: int, seconds: float, names_all: bool
) -> None:
    """The errors begin with Gloo's words, which tools look for in logs."""

    def post(peer: int, is_send: bool) -> Transfer:
        return messages.post(torch.empty(0, device=HOST), peer, _TAG, is_send)

    if rank > 0:
        try:
            for transfer in [post(0, is_send=True), post(0, is_send=False)]:
                messages.finish(transfer)
        except (Timeout, PeerError) as error:
            problem = (
                f"Rank {rank} successfully reached monitoredBarrier, but received errors while "
                f"waiting for send/recv from rank 0: {error}"
            )
            raise type(error)(problem) from None
        return
    if seconds <= 0 and size > 1:
        raise Timeout("Rank 0 timed out in monitoredBarrier, as it was given no time")
    deadline, causes = time.monotonic() + seconds, {}
    for transfer in [post(peer, is_send=False) for peer in range(1, size)]:
        try:
            messages.finish(transfer, max(deadline - time.monotonic(), 1e-3))
        except (Timeout, PeerError) as error:
            causes[transfer.peer] = error
            if not names_all:
                break
    if causes:
        who = f"Rank{'s' * names_all} {', '.join(map(str, causes))}"
        lost = [error for error in causes.values() if isinstance(error, PeerError)]
        why = f": {lost[0]}" if lost else f" in {seconds:g} s"
        problem = f"{who} failed to pass monitoredBarrier{why}"
        raise health.fail(PeerError(problem) if lost else Timeout(problem), _CALL)
    for transfer in [post(peer, is_send=True) for peer in range(1, size)]:
        messages.finish(transfer)
