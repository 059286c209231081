"""Jobs on a row of the suite, whose ranks report through a file.

A launcher may drop the last output of a job that aborts.
"""

import json
import os
import tempfile
from typing import NamedTuple

from harness import cxi_model, gpu_double
from harness.configurations import CONFIGURATIONS
from harness.launch import Job

ROWS = {row.name: row for row in CONFIGURATIONS}
COMMAND = "PYTHONPATH=tests .venv/bin/python -m soak"
_FILE_VARIABLE = "SOAK_REPORTS"


def say(**fields):
    """Called by a rank."""
    with open(os.environ[_FILE_VARIABLE], "a") as file:
        file.write(f"{json.dumps(fields)}\n")


class Ending(NamedTuple):
    status: int | None  # None if it hung
    output: str
    reports: list

    def field(self, name):
        return [report[name] for report in self.reports if name in report]


def launch(name, *command, ranks, seconds, **settings):
    """The settings are environment variables."""
    row = ROWS[name]
    if cxi_model.ENVIRONMENT.items() <= row.environment.items():
        cxi_model.build()
    if gpu_double.is_in(row.environment):
        gpu_double.build()
    with tempfile.NamedTemporaryFile("r") as file:
        settings |= {_FILE_VARIABLE: file.name, "PYTHONFAULTHANDLER": 1}
        environment = row.environment | {key: str(value) for key, value in settings.items()}
        outcome = Job(*command, mpi=row.mpi, ranks=ranks, environment=environment).finish(seconds)
        return Ending(outcome.status, outcome.stdout + outcome.stderr, list(map(json.loads, file)))


def on_two_ranks(name, function, *arguments, succeeds=True, seconds=40):
    """Runs a module-level function of this folder as the whole program of each rank."""
    module = function.__module__.rpartition(".")[2]
    source = f"from soak import {module}; {module}.{function.__name__}(*{arguments!r})"
    ending = launch(name, "python", "-c", source, ranks=2, seconds=seconds)
    assert ending.status is not None, f"it hung\n{ending.output}"
    assert (ending.status == 0) == succeeds, f"status {ending.status}\n{ending.output}"
    return ending
