"""One call's send or receive, from its posting to its end."""

import time
from concurrent import futures
from dataclasses import dataclass, field

import torch

from mpistream.torch._backend.worker import Job


@dataclass(eq=False)
class Transfer:
    """On a GPU the job ends once the transfer is enqueued, and `done` then follows it."""

    tensor: torch.Tensor | None  # It is dropped at the end.
    peer: int | None  # A receive from any source has none until it is paired.
    tag: int
    is_send: bool
    length: int
    dtype: torch.dtype
    ready: "torch.cuda.Event | None"  # It follows the caller's work on a GPU tensor.
    done: "torch.cuda.Event | None" = None
    posted: float = field(default_factory=time.monotonic)
    job: Job = field(default_factory=futures.Future)
    link: int | None = None  # the number of its link, once it has one
    end: int = 0  # the count of a GPU link's steps, up to this transfer's last
    is_awaited: bool = False
    is_known_done: bool = False  # The program has been told so, by a future or `is_completed`.

    @property
    def is_on_gpu(self) -> bool:
        return self.ready is not None

    def fail(self, error: BaseException) -> None:
        self.tensor = None
        self.job.set_exception(error)

    def __str__(self) -> str:
        whom = "any rank" if self.peer is None else f"rank {self.peer}"
        return f"{'a send to' if self.is_send else 'a receive from'} {whom} with tag {self.tag}"
