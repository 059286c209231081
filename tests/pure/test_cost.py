"""The cost model, against arithmetic that can be done by hand."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpistream.patterns import cost
from mpistream.patterns.collectives import ALGORITHMS, Call
from mpistream.patterns.topology import Topology

ALPHA, BETA, NET_ALPHA, NET_BETA = 1e-6, 100e9, 10e-6, 10e9
LINKS = cost.Machine(ALPHA, BETA, NET_ALPHA, NET_BETA, 8, 0.0, float("inf"), float("inf"))
MIB = 1 << 20


def seconds(collective, size, algorithm, ranks, per_node, machine=LINKS):
    call = Call(collective, size // 4, 4)
    return cost.predict(call, algorithm, Topology.in_runs(ranks, per_node), machine)


@pytest.mark.parametrize(
    ("per_node", "alpha", "beta"), [(64, ALPHA, BETA), (1, NET_ALPHA, NET_BETA)]
)
def test_one_level_gives_the_textbook_formulas(per_node, alpha, beta):
    wire = 63 / 64 * MIB / beta
    assert seconds("allgather", MIB, "ring", 64, per_node) == pytest.approx(63 * alpha + wire)
    assert seconds("allreduce", MIB, "recursive", 64, per_node) == pytest.approx(
        2 * (6 * alpha + wire)
    )
    assert seconds("barrier", 0, "recursive", 64, per_node) == pytest.approx(6 * alpha)


def test_reductions_cost_their_bytes():
    slow = replace(LINKS, reduce_rate=1e9)
    extra = [seconds("reduce_scatter", MIB, "ring", 4, 4, machine) for machine in (slow, LINKS)]
    assert extra[0] - extra[1] == pytest.approx(3 / 4 * MIB / 1e9)


def test_a_flat_ring_is_paced_by_its_slowest_link():
    across_nodes = seconds("allgather", MIB, "ring", 64, 1)
    assert seconds("allgather", MIB, "ring", 64, 8) == pytest.approx(across_nodes)


def test_two_levels_gain_bandwidth_only_from_more_nics():
    def gain(nics):
        machine = replace(LINKS, nics_per_node=nics)
        flat, two_level = (
            seconds("allgather", 1024 * MIB, name, 64, 8, machine)
            for name in ("ring", "hierarchical-ring")
        )
        return flat / two_level

    assert gain(1) < 1.2 < 3 < gain(4) < gain(8)


@pytest.mark.parametrize("ranks", [5, 500])
def test_a_chain_costs_every_hop_although_each_rank_sees_one(ranks):
    hop = NET_ALPHA + 8 / NET_BETA
    assert seconds("bcast", 8, "ring", ranks, 1) == pytest.approx((ranks - 1) * hop, rel=0.01)


def test_a_ring_pays_for_every_round_when_most_ranks_own_nothing():
    assert seconds("allreduce", 8, "hierarchical-ring", 1024, 8) > 2 * 127 * NET_ALPHA


@pytest.mark.parametrize("collective", ["allreduce", "reduce_scatter", "allgather", "bcast"])
def test_choices_at_8192_ranks(collective):
    frontier = Topology.in_runs(8192, 8)
    assert cost.cheapest(Call(collective, 2, 4), frontier, cost.GPU).endswith("recursive")
    assert cost.cheapest(Call(collective, 16 * MIB, 4), frontier, cost.GPU).startswith("hier")


@settings(max_examples=40)
@given(
    st.sampled_from(["barrier", "bcast", "allgather", "reduce_scatter", "allreduce"]),
    st.sampled_from([0, 1, 7, 1000, 3 * MIB]),
    st.lists(st.integers(0, 3), min_size=1, max_size=12),
    st.booleans(),
)
def test_the_cheapest_has_the_least_time_whether_or_not_in_place(collective, length, nodes, wide):
    call, topology = Call(collective, length, 2, is_wide=wide), Topology(nodes)
    times = {name: cost.predict(call, name, topology, cost.HOST) for name in ALGORITHMS}
    choice = cost.cheapest(replace(call, in_place=True), topology, cost.HOST)
    assert choice == min(times, key=times.get)
