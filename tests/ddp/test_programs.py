"""The example and the benchmark, run here since a launch of their own would load torch again."""

import json
import os
import runpy

from harness.ddp_row import ON_TORCH
from harness.launch import ROOT, run

from mpistream._tools import cli


@ON_TORCH
def test_the_example_reaches_its_loss(ctx, capsys):
    runpy.run_path(str(ROOT / "examples/ddp_training.py"), run_name="__main__")
    assert ("Training on 2 ranks" in capsys.readouterr().out) == (ctx.rank == 0)


@ON_TORCH
def test_the_benchmark_checks_and_reports_a_model(ctx, capsys, monkeypatch):
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None)  # the ranks serve other cases
    monkeypatch.setattr("mpistream._tools.bench.ddp._SAMPLE_SECONDS", 0.001)
    flags = "--widths", "8", "--compressed", "--rounds", "1", "--json"
    assert cli.main(["bench", "ddp", *flags]) == 0
    if ctx.rank == 0:
        rows = json.loads(capsys.readouterr().out)["rows"]
        assert (len(rows), rows[0]["compressor"]) == (6, "plain")
        assert all(row["bytes"] == 8 * (8 * 8 + 8) * 4 and row["step/gloo"] > 0 for row in rows)


def test_a_missing_torch_names_its_install_line():
    outcome = run("python", "-c", "import sys; sys.modules['torch'] = None; import mpistream.torch")
    assert "ImportError: mpistream.torch needs the extra mpistream[torch]: pip" in outcome.stderr
