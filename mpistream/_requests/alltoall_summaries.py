"""Gathers what "fast" and "auto" need of a large job's counts. native/counts/summaries.hpp has the
format: each rank holds its own node's lines, and every node's summary."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mpistream._base.native import check, ffi, lib
from mpistream._runtime.count_lines import CALL, Words
from mpistream.patterns.topology import Topology

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.context import Context


class NodeTables:
    """All of a Comm's requests share these buffers."""

    def __init__(self, topology: Topology, rank: int) -> None:
        self._topology, self._node = topology, topology.node_of[rank]
        self._neighbours = topology.members[self._node]
        words = ffi.new("int64_t[2]")
        lib.ms_counts_measure_tables(topology.size, topology.nodes, words, words + 1)
        self.own, self.lines = Words(words[0]), Words(len(self._neighbours), words[0])
        self.summaries, self.shifts = Words(topology.nodes, words[1]), Words(2 * topology.size)
        self.native = ffi.new(
            "ms_node_tables*", (self.lines.native, self.summaries.native, words[1])
        )

    def _layout(self, table: Words, ranks: Any) -> tuple[Any, Any]:
        """Returns MPI's counts and displacements, by which those ranks fill the table's rows."""
        counts, places = np.zeros((2, self._topology.size), np.int64)
        counts[ranks] = width = table.array.shape[1]
        places[ranks] = width * np.arange(len(ranks))
        return counts, places

    def gather(self, context: "Context", counts: Any, sent: Any) -> None:
        """Collective. Fills the tables for an ms_counts, whose received counts are known."""
        from mpistream._runtime.mpi import MPI

        mpi, word = context.mpi, MPI.INT64_T
        lib.ms_counts_write_line(counts, sent, self.own.native)
        sizes, places = self._layout(self.lines, self._neighbours)
        outgoing = self.own.array, (sizes, 0 * places), word
        context.finish(mpi.Ialltoallv(outgoing, (self.lines.array, (sizes, places), word)), CALL)

        check(lib.ms_counts_summarise(counts, self.native, self.shifts.native))
        layout = self._layout(self.summaries, [ranks[0] for ranks in self._topology.members])
        context.finish(mpi.Iallgatherv(MPI.IN_PLACE, (self.summaries.array, layout, word)), CALL)
        context.finish(mpi.Iallreduce(MPI.IN_PLACE, self.shifts.array, MPI.MAX), CALL)
