"""A C program's share of the NIC, under Slurm's defaults."""

from pathlib import Path

import pytest
from harness.c_api import installed
from harness.configurations import CXI

# Two ranks on each NIC, and 24 slots for each.
FRONTIER = CXI | {"CXI_MODEL_NICS": "2", "CXI_MODEL_TLES": "56", "CXI_MODEL_COUNTERS": "56"}


@pytest.fixture(scope="module")
def writes_on_the_nic(cxi_model_build):
    library = installed("mpich")
    program = library.compile(Path(__file__).parent / "programs/faces.c", flags=["-ldl"])

    def run(*arguments, ranks=4, env=FRONTIER):
        return library.run(ranks, program, *arguments, env=env).output().split()

    return run


def test_six_faces_fit_as_they_do_in_python(writes_on_the_nic):
    assert writes_on_the_nic(6) == 4 * ["6"]


def test_the_proxy_takes_what_does_not_fit(writes_on_the_nic):
    assert writes_on_the_nic(26) == 4 * ["6"]


def test_the_share_grows_once_a_late_rank_has_chosen_its_nic(writes_on_the_nic):
    assert writes_on_the_nic(6, "late") == 4 * ["6"]


def test_an_alltoalls_peers_take_turns_on_the_nic(writes_on_the_nic):
    """Each rank has 24 slots again, where a channel for each peer would need 28."""
    crowded = FRONTIER | {"CXI_MODEL_TLES": "104", "CXI_MODEL_COUNTERS": "104"}
    assert writes_on_the_nic(ranks=8, env=crowded) == 8 * ["7"]
