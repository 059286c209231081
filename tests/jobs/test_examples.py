"""Each example checks its own result."""

import pytest
from harness.launch import ROOT, run

SCRIPTS = sorted(path for path in ROOT.glob("examples/*.py") if not path.name.startswith("gpu_"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_an_example_runs(script):
    assert run("python", script, ranks=3).output()
