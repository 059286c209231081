"""The Kokkos examples, built with CMake against the installed library and the system's Kokkos."""

import functools
import json
from pathlib import Path

import pytest
from harness import launch
from harness.c_api import installed

GAME = ("--size", "37x150", "--steps", "31", "--seed", "7")
RANKS = pytest.mark.parametrize("ranks", [1, 2, 4])


@functools.cache
def programs():
    return installed("mpich").cmake(Path(__file__).parent, "-DCMAKE_BUILD_TYPE=None")


def run(ranks, name, *arguments, **options):
    return installed("mpich").run(ranks, programs() / name, *arguments, **options)


@functools.cache
def reports(ranks, name, *arguments):
    """The lines of a program that has run both its modes, and found that they agree."""
    lines = run(ranks, name, *arguments).output().splitlines()
    found = [dict(word.split("=") for word in line.split()) for line in lines]
    for report in found:
        assert report["ranks"] == str(ranks)
        assert {"stream_us", "mpi_us"} <= report.keys()
    return found


@pytest.fixture(scope="module")
def python_life():
    outcome = launch.run("mpistream", "life", *GAME, "--json", environment=launch.UNCOMPILED)
    return json.loads(outcome.output())


@RANKS
@pytest.mark.parametrize("kernel", ["split", "fused"])
def test_life_agrees_with_the_command(ranks, kernel, python_life):
    (report,) = reports(ranks, "life", *GAME, "--kernel", kernel)
    assert int(report["population"]) == python_life["population"] > 0
    assert report["checksum"] == python_life["checksum"]


@RANKS
def test_jacobi_gives_the_same_bits_on_any_ranks(ranks):
    flags = ("--size=13x9x17", "--steps=11")
    (report,), (alone,) = reports(ranks, "jacobi", *flags), reports(1, "jacobi", *flags)
    assert float(report["amplitude"]) == pytest.approx(0.2555, abs=1e-4)
    assert report["checksum"] == alone["checksum"]


@RANKS
def test_pingpong(ranks):
    found = reports(ranks, "pingpong", "--bytes", "1,70000", "--trips", "7")
    assert [report["bytes"] for report in found] == ["4", "70000"]


@pytest.mark.parametrize(("ranks", "transport"), [(1, "shm"), (2, "shm"), (4, "shm"), (3, "proxy")])
def test_halo_against_a_model(ranks, transport):
    outcome = run(ranks, "halo_cases", env={"MPISTREAM_TRANSPORT": transport})
    assert outcome.output().splitlines() == [
        "line",
        "rows",
        "two fields in columns",
        "box",
        "strides that differ by rank",
        "refusals",
    ]


@pytest.mark.parametrize(
    ("ranks", "flags", "reason"),
    [
        (None, ["--step", "3"], "no flag --step"),
        (None, ["--size", "8x-8"], "--size takes whole numbers from 1"),
        (2, ["--size", "1"], "rank 1: along axis 0, the block is empty"),
    ],
)
def test_bad_input(ranks, flags, reason):
    outcome = run(ranks, "life", *flags)
    assert outcome.status == 2
    assert outcome.stderr.count(reason) == 1
