"""Gives a request new counts on every rank, or raises on every rank.

Native code checks the counts and plans for them. From the gathered counts, all ranks can tell
whether something is wrong. Only then do they communicate again, to learn what it is.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from mpistream._arrays.counts import as_counts
from mpistream._base.errors import UsageError
from mpistream._base.native import check, ffi, lib
from mpistream._requests.alltoall import RowsBinding
from mpistream._requests.alltoall_costs import WORTH_TIMING, known
from mpistream._requests.alltoall_summaries import NodeTables
from mpistream._runtime.count_lines import CALL, FAILED, HEADER, Words
from mpistream.patterns.alltoall import ALGORITHMS, MOST_BYTES, steps_of
from mpistream.patterns.steps import Steps
from mpistream.patterns.topology import Indices

if TYPE_CHECKING:
    from mpistream._runtime.context import Context

# With more ranks, gathering all counts costs more than an all-to-all and an all-reduce.
_MOST_TABLED_RANKS = 256


class CountExchange:
    """The state of one all-to-allv request's counts."""

    def __init__(
        self, context: "Context", handle: Any, binding: RowsBinding, sequence: int
    ) -> None:
        self.is_in_doubt = False  # the others may have taken counts that this rank has not seen
        self._context = context
        self._size = size = context.topology.size
        self._shape = (size,)
        self._schedule, self._known = binding.native, known(context)
        self._node_of = ffi.from_buffer("int64_t[]", context.topology.node_of)
        self._received, self._claimed = Words(size), Words(size)
        self._needs_table = binding.algorithm in ("auto", "fast")
        self._may_time = binding.algorithm == "auto"
        self._is_matched = False
        self._early_steps: Steps | None = None  # planned before the match
        send, asked = binding.send, ALGORITHMS.index(str(binding.algorithm))
        fields = {
            "request": handle,
            "schedule": self._schedule,
            "placement": (self._node_of, size),
            "rank": context.rank,
            "asked": asked,
            "taken": asked,
            "send_rows": min(send.shape[0], MOST_BYTES // size),  # rows may have no bytes
            "row_bytes": math.prod(send.shape[1:]) * send.itemsize,
            "terms": binding.terms | {"sequence": sequence},
            "costs": self._known.native,
            "received": self._received.native,
        }
        self._native = ffi.new("ms_counts*", fields)

    @property
    def algorithm(self) -> str:
        return ALGORITHMS[int(self._native.taken)]

    def note_match(self) -> None:
        self._is_matched = self._native.is_matched = True
        if (steps := self._early_steps) is not None:
            self._schedule.steps = ffi.cast("ms_step*", ffi.from_buffer(steps))
            check(lib.ms_request_replan(self._native.request, self._schedule))
            self._early_steps = None

    def run(self, check_open: Callable[[], object], sent: Any, claimed: Any) -> Indices:
        """Collective. Even a rank that has already failed takes part, so that none hangs."""
        context = self._context
        context.begin_call()
        lines, native, failure = context.lines, self._native, None
        try:
            check_open()
            lines.sent[...] = self._vector(sent, "send_counts")
            claim = ffi.NULL
            if claimed is not None:
                self._claimed.array[...] = claimed = self._vector(claimed, "recv_counts")
                claim = self._claimed.native
            lib.ms_counts_write_header(native, lines.own.native, claim)
        except Exception as error:
            failure, lines.own.array[:] = error, FAILED

        self.is_in_doubt = True
        is_large = self._size > _MOST_TABLED_RANKS and lines.board is None
        if is_large:
            self._exchange_columns(failure, claimed)
        if is_large and not self._needs_table:
            check_open()
            check(lib.ms_counts_adopt_own(native, lines.own.native + HEADER))
        elif is_large:
            self._adopt_by_node(check_open)
            if self._has_timed_network():
                self._adopt_by_node(check_open)
        else:
            table = lines.gather(context)
            if failure is None:
                check_open()  # another thread may have freed the request meanwhile
            if status := lib.ms_counts_adopt(native, table):
                check(status)
                words = lines.table.array
                is_one_call = (words[:, 0] == native.terms.sequence).all()
                incoming = words[:, HEADER + native.rank] if is_one_call else None
                self._refuse(failure, claimed, incoming)
            if self._has_timed_network():
                check_open()
                check(lib.ms_counts_adopt(native, table))
        if not self._is_matched:
            self._early_steps = steps_of(self._schedule)
        self.is_in_doubt = False
        return self._received.array.copy()

    def _has_timed_network(self) -> bool:
        """Collective. Times the network if the latest counts are the first to be worth that."""
        if not self._may_time or self._known.is_final or self._native.most_proxied < WORTH_TIMING:
            return False
        self._known.measure(self._context)
        return True

    def _adopt_by_node(self, check_open: Callable[[], object]) -> None:
        context, lines = self._context, self._context.lines
        # After a time-out MPI may still write the tables, so they are kept only if all goes well.
        tables, lines.by_node = lines.by_node or NodeTables(context.topology, context.rank), None
        tables.gather(context, self._native, lines.own.native + HEADER)
        lines.by_node = tables
        check_open()
        check(lib.ms_counts_adopt_summaries(self._native, tables.native, tables.shifts.native))

    def _vector(self, values: Any, name: str) -> Indices:
        """Converts counts to an array. Native code checks the range of signed integers."""
        if type(values) is list and set(map(type, values)) == {int}:
            plain = np.array(values)
            values = plain if plain.dtype.kind == "i" else values
        if type(values) is np.ndarray and values.dtype.kind == "i" and values.shape == self._shape:
            return values
        counts = as_counts(values, name)
        if counts.shape != self._shape:
            raise UsageError(
                f"{name} has shape {counts.shape}, but needs one count for each of "
                f"the {self._size} ranks"
            )
        return counts

    def _exchange_columns(self, failure: Exception | None, claimed: Indices | None) -> None:
        """Each rank learns only what it receives, so an all-reduce spreads any objection."""
        from mpistream._runtime.mpi import MPI

        context = self._context
        line, incoming = context.lines.own.array.copy(), np.empty(self._size, np.int64)
        context.finish(context.mpi.Ialltoall(line[HEADER:], incoming), CALL)
        objects = failure is None and self._objection(incoming, claimed) is not None
        vote = np.array([*line[:2], *-line[:2], objects], np.int64)
        context.finish(context.mpi.Iallreduce(MPI.IN_PLACE, vote, MPI.MAX), CALL)
        sequence, starts, least_sequence, least_starts, any_objects = np.abs(vote).tolist()
        is_one_call = sequence == least_sequence != FAILED
        if not is_one_call or starts != least_starts or any_objects:
            self._refuse(failure, claimed, incoming if is_one_call else None)
        self._received.array[:] = incoming

    def _refuse(
        self, failure: Exception | None, claimed: Indices | None, incoming: Indices | None
    ) -> None:
        """Raises on all ranks. `incoming` is None unless all sent counts for the same request."""
        context, self.is_in_doubt = self._context, False
        with context.agreeing(CALL) as state:
            if failure is not None:
                raise failure
            total = sum(as_counts(context.lines.sent, "send_counts").tolist())
            if total > self._native.send_rows:
                raise UsageError(
                    f"send_counts add up to {total} rows, which would overflow "
                    f"the send buffer's {self._native.send_rows}"
                )
            if claimed is not None:
                as_counts(claimed, "recv_counts")
            number, starts = self._native.terms.sequence, context.lines.own.array[1]
            state(f"{CALL} on the Comm's collective number {number}, after {starts} starts")
            if incoming is not None and (objection := self._objection(incoming, claimed)):
                raise UsageError(objection)

    def _objection(self, incoming: Indices, claimed: Indices | None) -> str | None:
        if (total := incoming.sum()) > (rows := self._native.terms.recv_rows):
            return (
                f"the ranks send it {total} rows, which would overflow the receive buffer's {rows}"
            )
        if claimed is not None and (wrong := np.flatnonzero(claimed != incoming)).size:
            peer = wrong[0]
            return f"recv_counts[{peer}] is {claimed[peer]}, but rank {peer} sends {incoming[peer]}"
        return None
