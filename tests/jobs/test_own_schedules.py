"""The tutorial of docs/schedules.md. Its example runs on 3 ranks with the other examples."""

import re

from harness.launch import ROOT, run

PAGE = (ROOT / "docs/schedules.md").read_text()
TUTORIAL = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_tutorial_is_the_example():
    assert TUTORIAL in (ROOT / "examples/bruck.py").read_text()


def test_the_example_runs_on_five_ranks():
    assert "5 ranks" in run("python", ROOT / "examples/bruck.py", ranks=5).output()
