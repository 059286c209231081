"""Gives every rank everybody's counts, or raises on every rank, with one all-gather.

Each rank's line begins with a header, from which all can tell that something is wrong. Only then do
they talk again, to learn what.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mpistream._alltoall_counts import as_counts
from mpistream._errors import UsageError
from mpistream.patterns.alltoall import MOST_BYTES
from mpistream.patterns.topology import Indices

if TYPE_CHECKING:
    from mpistream._context import Context

_CALL = "set_counts"
_FAILED = -1
_NO_CLAIM = 0
_MIXER = 0x5851F42D4C957F2D


class Terms(NamedTuple):
    """What a rank brings to every exchange. They may differ, and the plan must not."""

    sequence: int
    recv_rows: int
    step_bytes: int
    is_on_gpu: bool
    has_fabric: bool


_HEADER = len(Terms._fields) + 2  # and then the starts so far, and the digest of recv_counts


class Counts(NamedTuple):
    matrix: Indices  # a view: its rows are `stride` apart
    stride: int
    most_received: int
    step_bytes: int  # the least that any rank offers
    any_on_gpu: bool
    all_have_fabric: bool


class CountExchange:
    def __init__(self, size: int, send_rows: int, terms: Terms) -> None:
        self.is_in_doubt = False  # the others may have taken counts that this rank has not seen
        self._size, self._send_rows, self._terms = size, send_rows, terms
        # A digest stands for recv_counts, which would double the all-gather.
        self._weights = np.cumprod(np.full(size, _MIXER, np.int64))

    def run(
        self,
        context: "Context",
        send_counts: Any,
        recv_counts: Any,
        starts: int,
        failure: Exception | None,
    ) -> Counts:
        """Collective. A rank that already has a `failure` takes part, so that none hangs."""
        rank = context.mpi.rank
        line = np.empty(_HEADER + self._size, np.int64)
        try:
            if failure is not None:
                raise failure
            line[_HEADER:] = self._sendable(send_counts)
            claim = _NO_CLAIM
            if recv_counts is not None:
                recv_counts = self._vector(recv_counts, "recv_counts")
                claim = self._weights @ recv_counts | 1
            line[:_HEADER] = *self._terms, starts, claim
        except Exception as error:
            failure, line[:] = error, _FAILED

        table = np.empty((self._size, len(line)), np.int64)
        self.is_in_doubt = True
        context.finish(context.mpi.Iallgather(line, table), _CALL)
        matrix = table[:, _HEADER:]
        sequences, capacities, offers, on_gpu, has_fabric, all_starts, claims = table[
            :, :_HEADER
        ].T.tolist()
        received = matrix.sum(axis=0).tolist()
        is_one_call = failure is None and sequences.count(self._terms.sequence) == self._size
        if not (
            is_one_call
            and all_starts.count(starts) == self._size
            and all(map(int.__le__, received, capacities))
            and self._are_true(claims, matrix)
        ):
            self.is_in_doubt = False
            with context.agreeing(_CALL) as state:
                if failure is not None:
                    raise failure
                number = self._terms.sequence
                state(f"{_CALL} on the Comm's collective number {number}, after {starts} starts")
                if is_one_call:
                    self._check_receivable(matrix[:, rank], recv_counts)
        return Counts(matrix, len(line), max(received), min(offers), any(on_gpu), all(has_fabric))

    def _vector(self, values: Any, name: str) -> Indices:
        counts = as_counts(values, name)
        if counts.shape != (self._size,):
            raise UsageError(
                f"{name} has shape {counts.shape}, but needs one count for each of "
                f"the {self._size} ranks"
            )
        return counts

    def _sendable(self, send_counts: Any) -> Indices:
        counts = self._vector(send_counts, "send_counts")
        total = sum(counts.tolist())
        if total > min(self._send_rows, MOST_BYTES // self._size):  # rows may have no bytes
            raise UsageError(
                f"send_counts add up to {total} rows, which would overflow "
                f"the send buffer's {self._send_rows}"
            )
        return counts

    def _are_true(self, claims: list[int], matrix: Indices) -> bool:
        if not any(claims):
            return True
        digests = (self._weights @ matrix | 1).tolist()
        return all(claim in (_NO_CLAIM, true) for claim, true in zip(claims, digests, strict=True))

    def _check_receivable(self, incoming: Indices, claimed: Indices | None) -> None:
        if (total := incoming.sum()) > self._terms.recv_rows:
            raise UsageError(
                f"the ranks send it {total} rows, which would overflow "
                f"the receive buffer's {self._terms.recv_rows}"
            )
        if claimed is not None and (wrong := np.flatnonzero(claimed != incoming)).size:
            peer = wrong[0]
            raise UsageError(
                f"recv_counts[{peer}] is {claimed[peer]}, but rank {peer} sends {incoming[peer]}"
            )
