"""Shows that the double works, and that each of its rules bites."""

import signal
from pathlib import Path

import pytest
from gpu_double.scenarios import ALL, captures, kernels, memory, streams, under_cupy  # noqa: F401
from harness import gpu_double
from harness.launch import run

pytestmark = pytest.mark.usefixtures("gpu_double_build")


def play(scenario):
    module, name = scenario.function.__module__, scenario.function.__name__
    source = f"import {module} as module; module.driver.select(0); module.{name}()"
    environment = gpu_double.environment(scenario.vendor, **scenario.settings)
    return run("python", "-c", source, environment=environment | {"VENDOR": scenario.vendor})


@pytest.mark.parametrize("scenario", [one for one in ALL if not one.violation], ids=str)
def test_behaviour(scenario):
    outcome = play(scenario)
    assert (outcome.status, outcome.stderr) == (0, "")


@pytest.mark.parametrize("scenario", [one for one in ALL if one.violation], ids=str)
def test_violation(scenario):
    outcome = play(scenario)
    if outcome.stderr == "unprotected\n":
        assert "ospke" not in Path("/proc/cpuinfo").read_text()
        return
    assert outcome.status == -signal.SIGABRT, outcome.stderr
    assert outcome.stderr.startswith("gpu double: ")
    assert scenario.violation in outcome.stderr
