"""The cost model against SimGrid, which runs every rank's schedule on contended links."""

import pytest
from simulation.cases import REPORTED, compare, simulate

from mpistream._tools.model.machines import built_in
from mpistream._tools.model.traffic import LOADS


def _tolerance(case):
    """As docs/model.md states them. The model gives each round its slowest rank's time."""
    if case.work in LOADS:
        return 0.15
    fills_its_nodes = case.ranks % built_in(case.machine).ranks_per_node == 0
    is_symmetric = fills_its_nodes and case.ranks.bit_count() == 1
    return 0.001 if is_symmetric else 0.25


@pytest.mark.parametrize(("second_sender", "transfers"), [(1, 2), (2, 1)])
def test_simulated_messages_contend_only_if_they_share_a_nic(second_sender, transfers):
    links = {"intra_bandwidth": 1e11, "pair_bandwidth": 1e11, "inter_bandwidth": 1e9}
    job = {
        "machine": links | {"intra_latency": 1e-6, "inter_latency": 3e-6, "handshake": 2e-6},
        "node_of": [0, 0, 0, 1, 1],
        "nic_of": [0, 0, 1, 2, 3],
        "messages": [[0, 0, 3, 0, 10**6], [second_sender, 0, 4, 0, 10**6]],
    }
    assert simulate(job) == pytest.approx(5e-6 + transfers * 1e-3)


def _marked(case):
    is_quick = case.machine == "frontier" and case.ranks <= 32
    return pytest.param(case, id=str(case), marks=() if is_quick else pytest.mark.thorough)


@pytest.mark.parametrize("case", [_marked(case) for case in REPORTED if case.ranks <= 128])
def test_the_model_is_near_simgrid(case):
    modelled, simulated = compare(case)
    assert modelled == pytest.approx(simulated, rel=_tolerance(case))
