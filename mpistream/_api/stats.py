"""What a Comm has sent, received and waited for."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mpistream._base.errors import UsageError
from mpistream._base.native import check, ffi, lib
from mpistream._base.units import format_bytes, format_seconds

_FLOW = np.dtype([("bytes", np.int64), ("messages", np.int64), ("wait_seconds", np.float64)])
_ROW = "{:>5}{:>12}{:>10}{:>10}{:>14}{:>10}{:>10}"
_MOST_ROWS = 32


@dataclass(frozen=True, eq=False, repr=False)
class Stats:
    """One rank's traffic on one Comm. Subtract an earlier one to get what happened in between.

    The arrays are indexed by the peer's rank. Only MPI knows the peers of `algorithm="mpi"`, so
    the `mpi_` fields count those collectives, the bytes handed to them, and the wait for them.
    """

    bytes_sent: NDArray[np.int64]
    messages_sent: NDArray[np.int64]
    send_wait_seconds: NDArray[np.float64]
    bytes_received: NDArray[np.int64]
    messages_received: NDArray[np.int64]
    receive_wait_seconds: NDArray[np.float64]
    mpi_bytes: int
    mpi_calls: int
    mpi_wait_seconds: float

    def __sub__(self, earlier: Self) -> Self:
        if not isinstance(earlier, Stats):
            return NotImplemented
        if len(earlier.bytes_sent) != len(self.bytes_sent):
            raise UsageError("these stats come from communicators of different sizes")
        pairs = zip(_values(self), _values(earlier), strict=True)
        return type(self)(*(now - before for now, before in pairs))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stats):
            return NotImplemented
        return all(map(np.array_equal, _values(self), _values(other)))

    def __repr__(self) -> str:
        columns = _values(self)[:6]
        peers = np.flatnonzero(np.any(columns, axis=0))
        heaviest = np.argsort(-(self.bytes_sent + self.bytes_received)[peers], kind="stable")
        lines = [
            _ROW.format("peer", "sent", "messages", "waited", "received", "messages", "waited")
        ]
        for peer in sorted(peers[heaviest[:_MOST_ROWS]]):
            lines.append(_row(peer, [column[peer] for column in columns]))
        if len(peers) > _MOST_ROWS:
            lines.append(f"  and {len(peers) - _MOST_ROWS} peers with less traffic")
        lines.append(_row("all", [column.sum() for column in columns]))
        if self.mpi_calls or self.mpi_wait_seconds:
            lines.append(
                f"MPI's own collectives: {self.mpi_calls}, given {format_bytes(self.mpi_bytes)}, "
                f"waited {format_seconds(self.mpi_wait_seconds)}"
            )
        return "\n".join(lines)


def _values(stats: Stats) -> list[Any]:
    return list(vars(stats).values())


def _row(peer: object, values: list[Any]) -> str:
    formats = (format_bytes, str, format_seconds) * 2
    return _ROW.format(peer, *(show(value) for show, value in zip(formats, values, strict=True)))


def read(comm_handle: Any, size: int) -> Stats:
    sent, received = flows = np.zeros((2, size + 1), _FLOW)
    check(lib.ms_comm_stats(comm_handle, *(ffi.from_buffer("ms_flow[]", half) for half in flows)))
    columns = [half[name][:size].copy() for half in flows for name in _FLOW.names or ()]
    given, calls = int(sent["bytes"][size]), int(received["messages"][size])
    waited = float(flows["wait_seconds"][:, size].sum())
    return Stats(*columns, given, calls, waited)  # type: ignore[call-arg, arg-type]
