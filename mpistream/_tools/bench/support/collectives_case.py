"""One collective at one size: its float32 data, its right result, and mpistream's run of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

import mpistream as ms
from mpistream._tools.bench.support.racing import Entry
from mpistream._tools.bench.support.timing import Run

Vector = npt.NDArray[np.float32]
Zeros = Callable[[int, Any], Any]
Buffers = tuple[Any, Any]

ITEMSIZE = 4
_PERIOD, _RANK_PERIOD = 251, 127  # These are small, so that sums over 40,000 ranks are exact.


@dataclass(frozen=True)
class Case:
    collective: str
    ranks: int
    length: int  # The elements of the whole vector.

    @classmethod
    def near(cls, collective: str, ranks: int, size: int) -> "Case":
        """Returns the case of `size` bytes, rounded up to whole elements and equal shares."""
        shares = ranks if collective in ("allgather", "reduce_scatter") else 1
        length = -(-size // (ITEMSIZE * shares)) * shares
        return cls(collective, ranks, 0 if collective == "barrier" else length)

    @property
    def bytes(self) -> int:
        return ITEMSIZE * self.length

    @property
    def bus_factor(self) -> float:
        """Bus bandwidth over algorithm bandwidth, as nccl-tests defines them."""
        passes = {"allreduce": 2, "allgather": 1, "reduce_scatter": 1}.get(self.collective)
        return 1.0 if passes is None else passes * (self.ranks - 1) / self.ranks

    def buffers(self, zeros: Zeros) -> Buffers:
        """Returns the send and receive buffers, which for a broadcast are the same array."""
        share = self.length // self.ranks
        send = zeros(share if self.collective == "allgather" else self.length, np.float32)
        if self.collective == "bcast":
            return send, send
        return send, zeros(
            share if self.collective == "reduce_scatter" else self.length, np.float32
        )

    def has_input(self, rank: int) -> bool:
        return self.collective != "bcast" or rank == 0

    def arguments(self, send: Any, recv: Any) -> tuple[Any, ...]:
        """Returns the buffers that the collective's call takes."""
        return {"barrier": (), "bcast": (send,)}.get(self.collective, (send, recv))

    def data(self, rank: int) -> tuple[Vector, Vector]:
        """Returns what the rank sends, and what it must receive."""
        ramp = np.resize(np.arange(_PERIOD, dtype=np.float32), self.length)
        marks = np.arange(self.ranks, dtype=np.float32) % _RANK_PERIOD + 1
        if self.collective == "bcast":
            return (ramp if rank == 0 else np.full_like(ramp, -1)), ramp
        if self.collective == "allgather":
            whole = ramp.reshape(self.ranks, -1) + marks[:, None]
            return whole[rank], whole.ravel()
        total = self.ranks * ramp + marks.sum()
        if self.collective == "reduce_scatter":
            total = total.reshape(self.ranks, -1)[rank]
        return ramp + marks[rank], total

    def entry(self, rank: int, source: Any, recv: Any, run: Run) -> Entry:
        """`source` takes the input. On a GPU, the queue's stream must be current."""

        def is_right() -> bool:
            (given, expected), is_on_host = self.data(rank), isinstance(recv, np.ndarray)
            recv.fill(-1)
            np.copyto(source, given) if is_on_host else source.set(given)
            run(1)
            return bool(np.array_equal(recv if is_on_host else recv.get(), expected))

        return Entry(run, is_right)

    def request(self, comm: ms.Comm, pair: Buffers, algorithm: str) -> ms.Request:
        init = getattr(comm, f"{self.collective}_init")
        request: ms.Request = init(*self.arguments(*pair), algorithm=algorithm)
        ms.match(request)
        return request

    def __str__(self) -> str:
        return f"{self.collective} of {self.bytes} bytes"
