"""The ways to run a benchmark. Each gives its rows, or raises."""

import contextlib
import csv
import functools
import json
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path
from types import MappingProxyType

from harness.c_api import installed
from harness.launch import ROOT, Job

_TIMEOUT = 150
_TIMED_OUT = 124  # timeout(1)'s status
# MPI is at its fastest without thread support, and shared memory needs none.
SINGLE = {"MPI4PY_RC_THREAD_LEVEL": "single"}
MULTIPLE = {"MPI4PY_RC_THREAD_LEVEL": "multiple"}


class Failed(Exception):
    pass


class _TidyJob(Job):
    mpi_settings = MappingProxyType({})  # a baseline polls as fast as it can

    def _kill(self):
        """After Ctrl-C too, a script gets the time to delete its namespaces."""
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        super()._kill()


def _output(mpi, *command, environment=None):
    outcome = _TidyJob(*command, mpi=mpi, environment=environment).finish(_TIMEOUT + 10)
    if outcome.status != 0:
        is_late = outcome.status in (None, _TIMED_OUT)
        ending = "ran out of time" if is_late else f"gave status {outcome.status}"
        last_lines = (outcome.stderr or outcome.stdout).splitlines()[-8:]
        raise Failed("\n".join([f"it {ending}", *last_lines]))
    return outcome.stdout


def _limited(*command):
    """Unlike a kill, this time-out lets a script delete its namespaces."""
    return shutil.which("timeout"), _TIMEOUT, *command


def command(line, mpi, environment=SINGLE):
    """A command line that prints JSON, with programs from the MPI's environment or from .ci."""
    words = [ROOT / word if word.startswith(".ci/") else word for word in line.split()]
    output = _output(mpi, *_limited(*words, "--json"), environment=environment)
    results = [line for line in output.splitlines() if line.startswith('{"format"')]
    if not results:
        raise Failed("it printed no result")
    return json.loads(results[-1])["rows"]


def scaling(line, mpi):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scaling.csv"
        _output(mpi, *_limited(*line.split(), "--csv", path, "--no-plot"), environment=SINGLE)
        samples = list(csv.DictReader(path.read_text().splitlines()))
    rows = {}
    for sample in samples:
        case = {"sweep": sample["sweep"], "ranks": int(sample["ranks"])}
        row = rows.setdefault(tuple(case.values()), case)
        row[f"{sample['comm']}_us"] = 1e6 * float(sample["seconds_per_step"])
    return [row | {"ready/mpi": row["ready_us"] / row["mpi_us"]} for row in rows.values()]


def tracing(line, mpi):
    """A process is traced or not for life, so launches take turns. Each figure is a median."""
    with tempfile.TemporaryDirectory() as folder:
        ways = SINGLE, SINGLE | {"MPISTREAM_TRACE": folder}
        pairs = [[command(line, mpi, way)[0]["ready_us"] for way in ways] for _ in range(5)]
    off, on = map(statistics.median, zip(*pairs, strict=True))
    slowdown = statistics.median(traced / plain for plain, traced in pairs)
    return [{"off_us": off, "on_us": on, "slowdown": slowdown}]


def _pinned(mpi, program, *arguments):
    binding = () if mpi == "intel" else ("--bind-to", "core")  # Intel MPI pins its ranks itself.
    return _output(mpi, "mpiexec", "-n", 2, *binding, program, *arguments).splitlines()


def c_pingpong(mpi):
    program = installed(mpi).compile(ROOT / "examples/c/pingpong.c", flags=["-O2"])
    columns = "bytes", "mpi_us", "direct_us", "malloc_us", "direct/mpi", "malloc/mpi"
    lines = _pinned(mpi, program)[1:]
    return [dict(zip(columns, map(json.loads, line.split()), strict=True)) for line in lines]


@functools.cache
def _kokkos_programs(mpi) -> Path:
    return installed(mpi).cmake(ROOT / "kokkos_examples")


def kokkos(lines, mpi):
    rows = []
    for line in lines:
        name, *flags = line.split()
        flags += "--repeats", "51", "--mpi-threads", "funneled"
        for report in _pinned(mpi, _kokkos_programs(mpi) / name, *flags):
            fields = dict(word.split("=") for word in report.split())
            row = {"program": name, "size": fields.get("size") or int(fields["bytes"])}
            row |= {key: float(value) for key, value in fields.items() if key.endswith("_us")}
            row["stream/mpi"] = float(fields["ratio"])
            if "limit_ratio" in fields:
                row["stream/limit"] = float(fields["limit_ratio"])
            rows.append(row)
    return rows


@functools.cache
def may_make_namespaces():
    probe = "unshare", "--net", "--mount", "ip", "link", "add", "type", "veth"
    has_tools = all(map(shutil.which, ("unshare", "ip", "tc")))
    return has_tools and subprocess.run(probe, capture_output=True, check=False).returncode == 0
