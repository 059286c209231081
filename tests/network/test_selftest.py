"""`mpistream selftest` passes where it should, and only there."""

import re

import pytest
from harness.configurations import IDLE_NIC

from mpistream._tools.cli import main, selftest

pytestmark = [pytest.mark.rows(IDLE_NIC), pytest.mark.whole_world, pytest.mark.ranks(4)]


@pytest.fixture
def command(ctx, nic, capsys):
    """Returns the status, and what rank 0 printed."""

    def run(*options, **settings):
        nic.set(**settings)
        status = main(["selftest", "--steps", "20", *options])
        return status, *ctx.mpi.bcast(tuple(capsys.readouterr()))

    return run


def test_it_passes_on_slingshot(ctx, command):
    status, output, _ = command("--require-transport", "ofi", MPISTREAM_RANKS_PER_NODE=2)
    assert status == 0
    assert "cxi on cxi0, 510 trigger slots" in output
    assert re.search("farthest rank +send to rank 3.*: ofi", output)
    assert re.search(r"\nPASS +over ofi\+shm\n$", output)


def test_it_passes_on_a_named_transport(ctx, command):
    status, output, _ = command("--transport", "proxy")
    assert status == 0
    assert re.search(r"\nPASS +over proxy\n$", output)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"MPISTREAM_RANKS_PER_NODE": 2, "CXI_MODEL_NICS": 0}, "no Slingshot"),
        ({"MPISTREAM_RANKS_PER_NODE": 2, "CXI_MODEL_TLES": 8 + 4 * 6}, "def_tles"),
        ({}, "two nodes"),
    ],
    ids=["no-card", "few-slots", "one-node"],
)
def test_another_transport_cannot_pass_for_slingshot(ctx, command, settings, cause):
    status, output, errors = command("--require-transport", "ofi", **settings)
    assert status == 1
    assert output.splitlines()[-1].startswith("FAIL")
    assert "ofi is required" in errors
    assert cause in errors


def test_wrong_data_on_one_rank_fails_it_on_all(ctx, command, monkeypatch):
    if ctx.rank == 2:
        monkeypatch.setattr(selftest, "_advance", lambda array: None)
    status, output, errors = command()
    assert status == 1
    assert re.search(r"\nFAIL +standard ring\n$", output)
    assert "wrong value" in errors
