"""What the model predicts, against hand arithmetic, its own bound and the published times."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpistream._tools.model import calibration, life, machines, studies
from mpistream._tools.model.alltoall import Exchange
from mpistream._tools.model.system import System
from mpistream._tools.model.traffic import LOADS, make_counts
from mpistream.patterns import cost
from mpistream.patterns.collectives import Call
from mpistream.patterns.steps import Kind

MIB, FREE = 1 << 20, float("inf")
LATENCY, HANDSHAKE, BANDWIDTH = 10e-6, 5e-6, 10e9
LINKS = cost.Machine(1e-6, 100e9, LATENCY, BANDWIDTH, 1, 0.0, FREE, FREE, HANDSHAKE)
LONE_RANKS = System("lone", LINKS, ranks_per_node=1, life_rate=1e9, life_overhead=7e-6)
FRONTIER = machines.built_in("frontier")


@pytest.mark.parametrize(("ready", "wait"), [(True, LATENCY), (False, LATENCY + HANDSHAKE)])
def test_a_generation_costs_its_cells_its_ghosts_and_the_overhead(ready, wait):
    generation = life.generation(LONE_RANKS, (400, 400), 16, ready)
    cells, ghosts = 8 * 100 * 100, 8 * (4 * 100 + 4)
    assert generation.dims == (4, 4)
    assert generation.seconds(LONE_RANKS) == pytest.approx(
        cells / 1e9 + wait + ghosts / BANDWIDTH + 7e-6
    )


@pytest.mark.parametrize("side", [4, 1000])
def test_a_fused_generation_hides_the_lesser_of_its_cells_and_its_exchange(side):
    generation = life.generation(LONE_RANKS, (4 * side, 4 * side), 16, ready=True)
    cells, edge = 8 * side * side, 8 * (4 * side + 4)
    exchange = LATENCY + edge / BANDWIDTH
    assert (cells / 1e9 > exchange) == (side == 1000)
    assert generation.fused_seconds(LONE_RANKS) == pytest.approx(
        edge / 1e9 + max(cells / 1e9, exchange) + 3 * LATENCY
    )


def test_the_fit_follows_its_three_points_and_sees_no_others(monkeypatch):
    def fit_with(ranks):
        times = dict(zip(calibration.LIFE_RANKS, published, strict=True))
        times[ranks] *= 1.5
        monkeypatch.setitem(calibration.LIFE_MICROSECONDS, "ready", tuple(times.values()))
        return calibration.fitted(FRONTIER)

    published = calibration.LIFE_MICROSECONDS["ready"]
    for series in ("standard", "cray-mpich"):
        monkeypatch.delitem(calibration.LIFE_MICROSECONDS, series)
    assert [n for n in calibration.LIFE_RANKS if fit_with(n) != FRONTIER] == [1, 64, 8192]


def test_the_fit_predicts_the_points_that_it_has_not_seen():
    rows = list(calibration.life_errors(FRONTIER))
    unseen = calibration.held_out(rows)
    assert unseen["points"] == 15
    assert unseen["mean_error"] < 0.05
    assert abs(unseen["worst_error"]) < 0.15
    pingpong = [row for row in calibration.pingpong_errors(FRONTIER) if row["series"] == "stream"]
    assert max(abs(row["error"]) for row in pingpong + rows[:6]) < 0.05


@pytest.mark.parametrize("collective", ["allgather", "reduce_scatter", "allreduce"])
def test_the_best_is_what_the_dispatcher_would_choose(collective):
    for row in studies.of_collective(FRONTIER, collective, [8, 64 * MIB], [12, 64]):
        call, topology = Call(collective, row["bytes"] // 4, 4), FRONTIER.topology(row["ranks"])
        assert row["best"] == cost.cheapest(call, topology, FRONTIER.costs)


@pytest.mark.parametrize(
    ("recursive", "start"),
    [((1, 1, 1), 8), ((1, 3, 1), 32), ((2, 1, 1), 16), ((1, 1, 3), None)],
)
def test_to_overtake_is_to_stay_ahead(recursive, start):
    tied = {"hierarchical-ring_us": 1, "hierarchical-recursive_us": 1}
    rows = [
        {"bytes": 8, "ranks": ranks, "ring_us": 2, "recursive_us": time} | tied
        for ranks, time in zip((8, 16, 32), recursive, strict=True)
    ]
    assert [one["from_ranks"] for one in studies.crossovers(rows)] == [start, None]


def test_a_longer_vector_keeps_the_ring_ahead_for_longer():
    ranks = [32, 128, 256, 2048]
    rows = list(studies.of_collective(FRONTIER, "allgather", [MIB, 64 * MIB, 1024 * MIB], ranks))
    flat = [one["from_ranks"] for one in studies.crossovers(rows) if one["overtakes"] == "ring"]
    assert flat == [32, 256, None]


def test_an_even_all_to_all_gives_the_textbook_formulas():
    exchange = Exchange(np.full((6, 6), MIB), LONE_RANKS.topology(6), LINKS)
    wire, wait = 5 * MIB / BANDWIDTH, HANDSHAKE + LATENCY
    assert exchange.bound() == pytest.approx(wire)
    assert exchange.direct() == pytest.approx(wait + wire)
    assert exchange.spread() == pytest.approx(5 * wait + wire)


def test_the_planner_spreads_by_the_diagonals_that_the_model_reads():
    topology = FRONTIER.topology(12)
    counts = make_counts("zipf", topology, MIB)
    for rank in range(12):
        steps = Exchange(counts, topology, FRONTIER.costs).steps("spread", rank)
        sends, peers = steps[steps["kind"] == Kind.SEND], (rank + np.arange(1, 12)) % 12
        assert sends["peer"].tolist() == peers.tolist()
        assert sends["count"].tolist() == counts[rank, peers].tolist()
        assert (np.diff(sends["round"]) == 1).all()


@pytest.mark.parametrize("machine", ["h200", "mi300x"])
def test_under_skew_fast_stays_near_the_bound_and_spread_does_not(machine):
    small, large = studies.of_alltoallv(
        machines.built_in(machine), "zipf", 0.8, [256 * MIB], [32, 320]
    )
    for row in (small, large):
        assert row["bound_us"] < row["fast_us"] < 1.4 * row["bound_us"]
    assert 4 < small["spread_us"] / small["fast_us"] < large["spread_us"] / large["fast_us"]


@settings(max_examples=60)
@given(
    st.sampled_from(machines.NAMES),
    st.integers(1, 9),
    st.integers(1, 30),
    st.sampled_from(LOADS),
    st.sampled_from([0, 0.8, 4]),
    st.sampled_from([1, 1000, 64 * MIB]),
)
def test_no_all_to_all_beats_the_bound(machine, ranks_per_node, ranks, load, skew, size):
    system = replace(machines.built_in(machine), ranks_per_node=ranks_per_node)
    (row,) = studies.of_alltoallv(system, load, skew, [size], [ranks])
    assert all(row["bound_us"] * (1 - 1e-9) <= time < FREE for time in studies.times(row).values())
