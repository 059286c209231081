"""What the two ends of a transfer tell each other through MPI."""

from dataclasses import dataclass

import torch

from mpistream.torch._backend.links import End
from mpistream.torch._backend.transfer import Transfer


@dataclass(frozen=True)
class Offer:
    source: int
    number: int
    tag: int
    length: int
    dtype: torch.dtype
    is_on_gpu: bool
    link: int


@dataclass(frozen=True)
class Answer:
    number: int
    objection: str | None
    involves_gpu: bool


@dataclass(frozen=True)
class Progress:
    end: End  # as the rank that reads this knows it
    steps: int


def objection_to(offer: Offer, receive: Transfer, rank: int) -> str | None:
    """A GPU's receive may be enqueued before its offer comes, so it must guess right."""
    fits = receive.length == offer.length if offer.is_on_gpu else receive.length >= offer.length
    if fits and (receive.dtype, receive.is_on_gpu) == (offer.dtype, offer.is_on_gpu):
        return None
    places = " on the host" if offer.is_on_gpu or receive.is_on_gpu else "", " on a GPU"
    return (
        f"rank {offer.source} sends {offer.length} x {offer.dtype}{places[offer.is_on_gpu]} "
        f"with tag {offer.tag}, "
        f"but rank {rank} receives {receive.length} x {receive.dtype}{places[receive.is_on_gpu]}"
    )
