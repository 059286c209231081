"""The driver, on made-up results."""

import json

import pytest

from benchmarks import launches
from benchmarks.__main__ import main
from benchmarks.catalogue import BENCHMARKS, Benchmark
from benchmarks.summaries import summary
from mpistream._tools.cli import _parser


def collectives(mpi):
    slow = 3.0 if mpi == "openmpi" else 1.0
    return [
        {"collective": name, "bytes": size, "zeros_us": 1234.5, "busbw_GB/s": 99.0}
        | {"zeros/mpi": 0.25, "numpy/mpi": slow * size / 4096, "zeros/limit": 7.0}
        for name in ("allreduce", "reduce_scatter", "allgather")
        for size in (8, 2048)
    ]


def broken(mpi):
    return launches.command("false", mpi)


MADE_UP = (
    Benchmark("broken", "false", broken, mpis=("mpich",)),
    Benchmark("wired", "false", broken, needs_namespaces=True),
    Benchmark("collectives", "made up", collectives),
)


def test_it_goes_on_past_a_failure_and_a_lack_of_privilege(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(launches, "may_make_namespaces", lambda: False)
    stale = tmp_path / "broken-mpich.json"
    stale.write_text("{}")
    assert main(["--details", "--results", str(tmp_path)], MADE_UP) == 1
    output = capsys.readouterr().out
    assert "Not run: it needs root" in output
    assert "| allgather | 2 Ki | 1,234 | 99.0 | 0.25 | 0.50 | 7.00 |" in output
    assert "| Bytes | 8 | 2 Ki |" in output
    assert "| `allgather`, NumPy | 0.0059 | 1.50 |" in output
    assert "| collectives | openmpi | allreduce, bytes 2 Ki | numpy/mpi | 1.50 |" in output
    assert "| collectives | mpich | allreduce, bytes 8 | zeros/limit | 7.00 |" in output
    assert output.endswith("Failed: broken (mpich)\n")
    assert not stale.exists()
    saved = json.loads((tmp_path / "collectives-openmpi.json").read_text())
    assert saved["rows"] == collectives("openmpi")
    assert [path.name for path in tmp_path.glob("*.png")] == ["bench-collectives.png"]


def test_it_runs_only_those_that_are_named(tmp_path, capsys):
    assert main(["broken", "--saved", "--results", str(tmp_path)], MADE_UP) == 0
    assert capsys.readouterr().out.count("## ") == 1
    with pytest.raises(SystemExit):
        main(["pingpang"])
    assert "no benchmark 'pingpang'" in capsys.readouterr().err


def test_a_summary_has_the_worst_ratios_and_the_times_that_go_with_the_first():
    rows = [
        {"side": 4, "ours_us": 1.0, "ours/mpi": 0.5, "ours/limit": 3.0},
        {"side": 4, "ours_us": 2.0, "ours/mpi": 0.75, "ours/limit": 2.0},
    ]
    table = summary([{"benchmark": "new", "rows": [row]} for row in rows])
    assert table.splitlines()[2:] == ["| 4 | 2.00 | 0.75 | 3.00 |"]


def test_it_has_every_benchmark_of_the_command():
    named = set()
    for benchmark in BENCHMARKS:
        if flags := benchmark.shown.partition("mpistream bench ")[2].split():
            _parser().parse_args(["bench", *flags])
            named.add(flags[0])
    assert "everyday" in named
    assert named >= {"pingpong", "calls", "life", "halo", "collectives", "alltoallv", "planning"}
