"""The benchmarks check their own results."""

import json

import pytest
from harness.launch import run


def test_bench_alltoallv():
    flags = "--sizes", "64K", "--rounds", "1", "--link", "8", "--json"
    environment = {"MPISTREAM_RANKS_PER_NODE": "1"}
    outcome = run("mpistream", "bench", "alltoallv", *flags, ranks=2, environment=environment)
    uniform, zipf, hot = json.loads(outcome.output())["rows"]
    assert [row["load"] for row in (uniform, zipf, hot)] == ["uniform", "zipf", "hot"]
    assert hot["bound_us"] == pytest.approx(
        32 << 10, rel=0.01
    )  # half leaves, at a byte a microsecond
    assert all(hot[f"{name}_us"] > 0 for name in ("auto", "direct", "spread", "fast", "mpi"))


def test_bench_dispatch():
    flags = "--sizes", "4K", "--load", "zipf", "--rounds", "1", "--json"
    (row,) = json.loads(run("mpistream", "bench", "dispatch", *flags, ranks=2).output())["rows"]
    assert row["took"] == "direct"
    assert all(row[f"{name}_us"] > 0 for name in ("graph", "zeros", "host", "mpi"))


def test_bench_planning():
    output = run("mpistream", "bench", "planning", "--nodes", "3,8", "--rounds", "1").output()
    *_, header, three, eight = (line.split() for line in output.splitlines())
    assert (header[-1], three[-1], eight[-1]) == ("paper_us", "-", "221")
    assert 7 <= int(eight[header.index("stages")]) <= 50
