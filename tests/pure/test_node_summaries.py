"""Planning from a node's lines and all nodes' summaries, without the whole matrix."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mpistream._base.native import check, ffi, lib
from mpistream._requests.alltoall_summaries import NodeTables
from mpistream.patterns import cost
from mpistream.patterns.alltoall import ALGORITHMS, Costs, Planner, steps_of
from mpistream.patterns.topology import Topology

ROW_BYTES, STEP_BYTES = 24, 1 << 20


class Rank:
    """One rank's part in set_counts, with the gathering left to the test."""

    def __init__(self, topology, rank, matrix, algorithm, costs):
        self.tables, self.schedule = NodeTables(topology, rank), ffi.new("ms_schedule*")
        self.fields = {
            "schedule": self.schedule,
            "placement": (ffi.from_buffer("int64_t[]", topology.node_of), topology.size),
            "rank": rank,
            "asked": ALGORITHMS.index(algorithm),
            "row_bytes": ROW_BYTES,
            "terms": {"step_bytes": STEP_BYTES + 4096 * rank},
            "costs": ffi.new("ms_alltoall_costs[2]", [costs.fields] * 2),
            "received": ffi.new("int64_t[]", matrix[:, rank].tolist()),
        }
        self.counts = ffi.new("ms_counts*", self.fields)
        lib.ms_counts_write_line(self.counts, matrix[rank].tolist(), self.tables.own.native)


@given(
    labels=st.lists(st.integers(0, 4), min_size=1, max_size=12),
    algorithm=st.sampled_from(["auto", "fast"]),
    scale=st.sampled_from([2, 1000, 200_000]),
    seed=st.integers(0, 100),
)
def test_the_plan_is_that_of_the_whole_matrix(labels, algorithm, scale, seed):
    topology = Topology(labels)
    matrix = (np.random.default_rng(seed).random((topology.size,) * 2) ** 6 * scale).astype(
        np.int64
    )
    costs = Costs.of(cost.GPU, topology)
    ranks = [Rank(topology, rank, matrix, algorithm, costs) for rank in range(topology.size)]
    for one, node in zip(ranks, topology.node_of, strict=True):
        one.tables.lines.array[:] = [
            ranks[near].tables.own.array for near in topology.members[node]
        ]
        check(lib.ms_counts_summarise(one.counts, one.tables.native, one.tables.shifts.native))
    leaders = [ranks[members[0]].tables.summaries.array for members in topology.members]
    summaries = np.array([table[node] for node, table in enumerate(leaders)])
    shifts = np.max([one.tables.shifts.array for one in ranks], axis=0).tolist()

    for rank, one in enumerate(ranks):
        one.tables.summaries.array[:] = summaries
        check(lib.ms_counts_adopt_summaries(one.counts, one.tables.native, shifts))
        planner = Planner(topology, rank)
        traffic = planner.traffic(matrix, topology.size, ROW_BYTES)
        whole = planner.plan(traffic, algorithm, STEP_BYTES, costs)
        assert one.counts.taken == whole.algorithm
        assert np.array_equal(steps_of(one.schedule), steps_of(whole))


def test_the_tables_of_8192_ranks_take_under_10_mb():
    topology = Topology.in_runs(8192, 8)
    tables = NodeTables(topology, 4000)
    parts = tables.own, tables.lines, tables.summaries, tables.shifts
    assert 8e6 < sum(part.array.nbytes for part in parts) < 10e6

    node_of, counts = ffi.from_buffer("int64_t[]", topology.node_of), ffi.new("ms_stream_counts*")
    planner = ffi.new("ms_start_planner*", {"placement": (node_of, topology.size), "rank": 4000})
    check(lib.ms_start_planner_attach(planner, counts))
    assert 8e6 < counts.table_bytes < 10e6
