"""One collective at one size: its float32 data, its right result, and mpistream's run of it."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

import mpistream as ms
from mpistream._tools.bench.support.timing import (
    Run,
    Timings,
    interleave_evenly,
    replaying,
    require,
)

Vector = npt.NDArray[np.float32]
Zeros = Callable[[int, Any], Any]
Buffers = tuple[Any, Any]

ITEMSIZE = 4
_PERIOD, _RANK_PERIOD = 251, 127  # These are small, so that sums over 40,000 ranks are exact.


class Contender(NamedTuple):
    send: Any
    recv: Any
    run: Run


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


def replayed(
    comm: ms.Comm, queue: ms.Queue, case: Case, algorithm: str, pair: Buffers, stack: ExitStack
) -> tuple[Contender, str]:
    """Returns mpistream's contender, and the algorithm that its request chose."""
    send, recv = pair
    init = getattr(comm, f"{case.collective}_init")
    request = stack.enter_context(init(*case.arguments(send, recv), algorithm=algorithm))
    ms.match(request)
    return Contender(send, recv, replaying(queue, request)), request.algorithm


def _check(comm: ms.Comm, case: Case, contenders: Mapping[str, Contender]) -> None:
    """Collective. GPU arrays are set in the current stream, which must be the queue's."""
    given, expected = case.data(comm.rank)
    for name, (send, recv, run) in contenders.items():
        is_on_host = isinstance(recv, np.ndarray)
        recv.fill(-1)
        np.copyto(send, given) if is_on_host else send.set(given)
        run(1)
        is_right = np.array_equal(recv if is_on_host else recv.get(), expected)
        require(comm.mpi, is_right, f"{case.collective} of {case.bytes} bytes by {name}")


def race(
    comm: ms.Comm, case: Case, contenders: Mapping[str, Contender], rounds: int, seconds: float
) -> Timings:
    """Collective. Times the contenders, and checks their results before and after."""
    _check(comm, case, contenders)
    runs = {name: contender.run for name, contender in contenders.items()}
    timings = interleave_evenly(comm.mpi, runs, rounds, seconds)
    _check(comm, case, contenders)
    return timings
