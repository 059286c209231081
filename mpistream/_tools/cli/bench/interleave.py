"""mpistream bench interleave"""

import argparse
import json
import re
import shutil
from collections.abc import Iterator
from typing import Any

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench import launcher
from mpistream._tools.bench.bottleneck import bottleneck
from mpistream._tools.bench.interleave import CONTROLS, Experiment, Run
from mpistream._tools.cli import files
from mpistream._tools.cli.bench.table import print_table

_DESCRIPTION = """\
Jobs of two ranks share one shaped link. Each all-reduces for 0.1 s, and computes for 0.12 s.
  mlcc  with MLCC()    constant_window  with its slope at 0    stock_tcp  with no window
Times are of the last two thirds of --iterations. Then a job is late once, and half as many follow.
`best` is the faster lone job, or its transfers end to end if that is longer. `settles_in` and
`recovers_in` count the iterations before five in a row are within 1.1 times that."""

_SETTING = "Run it alone, as root: it makes network namespaces, and launches its own jobs."


def _tcp(text: str) -> str:
    if not re.fullmatch(r"\w{1,15}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name such as cubic, reno or bbr")
    return text


def add_parser(benchmarks: Any) -> None:
    parser = benchmarks.add_parser(
        "interleave",
        help="jobs that share a link, with and without MLCC",
        description=f"{_DESCRIPTION}\n{_SETTING}",
        example="mpistream bench interleave --jobs 4 --plot timeline.png",
        needs_mpi=False,
    )

    def add(flag: str, kind: Any, default: object, text: str) -> None:
        parser.add_argument(flag, type=kind, default=default, help=f"{text} (%(default)s)")

    add("--jobs", parsing.between(2, 8), 2, "that share the link")
    add("--iterations", parsing.between(4, 1000), 30, "before the straggler")
    add(
        "--link",
        parsing.between(50, 10_000),
        200,
        "Mbit/s in each direction, with a queue of 10 ms",
    )
    add("--tcp", _tcp, "cubic", "the kernel's congestion control, in every mode")
    parser.add_argument("--plot", type=parsing.plot_file, help="draw the timeline here")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_run)


def _result(experiment: Experiment, tcp: str, runs: list[Run]) -> dict[str, Any]:
    return {
        "format": 1,
        "benchmark": "interleave",
        "jobs": experiment.jobs,
        "link_megabits": experiment.megabits,
        "tcp": tcp,
        "bytes": experiment.nbytes,
        "iterations": experiment.iterations,
        "iteration_seconds": {
            run.name: experiment.steady(run).mean()
            for run in runs
            if run.name in ("alone", *CONTROLS)
        },
        "rows": [experiment.row(run, runs) for run in runs],
        "transfers": {run.name: run.jobs for run in runs},
    }


def _run(options: argparse.Namespace) -> None:
    launcher.refuse_inside_a_job("interleave")
    mpiexec = shutil.which(launcher.own_mpiexec())
    if mpiexec is None:
        raise ms.UsageError("cannot find mpiexec; install the extra `mpich`, or put yours on PATH")
    if options.plot:
        files.check_plot(options.plot)
    experiment = Experiment(options.jobs, options.link, options.iterations)
    runs: list[Run] = []

    def rows(measured: Iterator[Run]) -> Iterator[dict[str, Any]]:
        for run in measured:
            runs.append(run)
            row = experiment.row(run, runs)
            yield {name: "-" if value is None else value for name, value in row.items()}

    with bottleneck(options.link, options.tcp) as link:
        if options.json:
            runs += experiment.runs([mpiexec], link)
            print(json.dumps(_result(experiment, options.tcp, runs)), flush=True)
        else:
            print(f"{_DESCRIPTION}\n{options.jobs} jobs, {options.link} Mbit/s, {options.tcp}.\n")
            print_table(rows(experiment.runs([mpiexec], link)))
    if options.plot:
        from mpistream._tools.bench.interleave_plot import write_plot

        with files.replacing(options.plot) as file:
            write_plot(file, options.plot.suffix[1:].lower(), experiment, runs)
