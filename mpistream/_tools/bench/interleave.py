"""Jobs that compete for one link, under MLCC, a constant window and TCP alone."""

import argparse
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpistream as ms
from mpistream._tools import files, parsing
from mpistream._tools.bench.support import launcher
from mpistream._tools.bench.support.bottleneck import Bottleneck, bottleneck
from mpistream._tools.bench.support.interleave_launch import Transfers, run_together
from mpistream._tools.tables import Row, Rows, print_table

_LEGEND = """\
Jobs of two ranks share one shaped link. Each all-reduces for 0.1 s, and computes for 0.12 s.
  mlcc  with MLCC()    constant_window  with its slope at 0    stock_tcp  with no window
Times are of the last two thirds of --iterations. Then a job is late once, and half as many follow.
`best` is the faster lone job, or its transfers end to end if that is longer. `settles_in` and
`recovers_in` count the iterations before five in a row are within 1.1 times that."""
_SETTING = "Run it alone, as root: it makes network namespaces, and launches its own jobs."

CONTROLS = {"mlcc": ms.MLCC(), "constant_window": ms.MLCC(slope=0, intercept=1), "stock_tcp": None}
_LONE_CONTROLS = {"alone": None, "alone_with_mlcc": ms.MLCC()}

COMPUTE_SECONDS = 0.12
_TRANSFER_SECONDS = 0.096  # A transfer takes this long at the link's full rate.
_CLOSE_ENOUGH = 1.1


@dataclass(frozen=True)
class Run:
    name: str
    jobs: list[Transfers]
    drops: int

    @property
    def iterations(self) -> NDArray[np.float64]:
        """The seconds of each transfer and the computing after it, by job and iteration."""
        return np.diff(self.jobs)[..., 0] + COMPUTE_SECONDS


@dataclass(frozen=True)
class Experiment:
    jobs: int
    megabits: int
    iterations: int  # After these, the first job is late once, and half as many again follow.

    @property
    def nbytes(self) -> int:
        return int(self.megabits * 1e6 / 8 * _TRANSFER_SECONDS)

    def runs(self, mpiexec: Sequence[str], link: Bottleneck) -> Iterator[Run]:
        for name, control in _LONE_CONTROLS.items():
            pauses = [COMPUTE_SECONDS] * (self.iterations // 2)
            yield self._run(name, mpiexec, link, control, [pauses])
        punctual = [COMPUTE_SECONDS] * (self.iterations + self.iterations // 2)
        straggling = punctual.copy()
        # A delay of half a period makes the job collide with the one that it alternated with.
        straggling[self.iterations - 1] += (COMPUTE_SECONDS + _TRANSFER_SECONDS) / 2
        for name, control in CONTROLS.items():
            yield self._run(
                name, mpiexec, link, control, [straggling] + [punctual] * (self.jobs - 1)
            )

    def _run(
        self,
        name: str,
        mpiexec: Sequence[str],
        link: Bottleneck,
        control: ms.MLCC | None,
        pauses: Sequence[list[float]],
    ) -> Run:
        line = control and (control.slope, control.intercept)
        orders = [{"mlcc": line, "bytes": self.nbytes, "pauses": own} for own in pauses]
        transfers = sum(map(len, pauses))
        before = link.counts()
        timelines = run_together(mpiexec, link, orders, seconds=30 + transfers)
        after = link.counts()
        if after.bytes - before.bytes < 2 * transfers * self.nbytes:
            raise ms.Error("this MPI library found a way round the shaped link")
        return Run(name, timelines, after.drops - before.drops)

    def steady(self, run: Run) -> NDArray[np.float64]:
        """Returns the last two thirds of the iterations before the straggler."""
        iterations = run.iterations[:, : self.iterations]
        return iterations[:, iterations.shape[1] // 3 :]

    def best(self, runs: Sequence[Run]) -> float:
        """Returns the least time of an iteration: a lone job's, or more if the link is full."""
        seconds = min(float(self.steady(run).mean()) for run in runs if run.name in _LONE_CONTROLS)
        return max(seconds, self.jobs * (seconds - COMPUTE_SECONDS))

    def row(self, run: Run, runs: Sequence[Run]) -> Row:
        steady = self.steady(run)
        is_shared = run.name in CONTROLS
        best = self.best(runs) if is_shared else self.steady(runs[0]).mean()
        is_slow = run.iterations.mean(axis=0) > _CLOSE_ENOUGH * best
        before, after = np.split(is_slow, [self.iterations])
        return {
            "mode": run.name,
            "mean_ms": 1e3 * steady.mean(),
            "p99_ms": 1e3 * np.quantile(steady, 0.99),
            "mean/best": steady.mean() / best,
            "drops": run.drops,
            "settles_in": _settling(before) if is_shared else None,
            "recovers_in": _settling(after) if is_shared else None,
        }


def _settling(is_slow: NDArray[np.bool_]) -> int | None:
    """Counts the iterations that pass before five in a row are close to the best."""
    in_a_row = min(5, len(is_slow) // 2)
    starts = range(len(is_slow) - in_a_row + 1)
    return next((start for start in starts if not is_slow[start : start + in_a_row].any()), None)


def _plot(path: Path, experiment: Experiment, runs: Sequence[Run]) -> None:
    """Draws when each job is on the link, and how long each iteration takes."""
    from matplotlib.figure import Figure

    shared = [run for run in runs if run.name in CONTROLS]
    figure = Figure(figsize=(11, 6), layout="constrained")
    figure.suptitle(f"{experiment.jobs} jobs on one link of {experiment.megabits} Mbit/s")
    *panels, summary = figure.subplots(len(shared) + 1, height_ratios=[1] * len(shared) + [3])
    end = max(job[-1][1] for run in shared for job in run.jobs)
    for run, axes in zip(shared, panels, strict=True):
        means = 1e3 * run.iterations.mean(axis=0)
        (line,) = summary.plot(range(1, len(means) + 1), means, marker=".", label=run.name)
        for number, job in enumerate(run.jobs, 1):
            spans = [(began, ended - began) for began, ended in job]
            axes.broken_barh(spans, (number - 0.4, 0.8), color=line.get_color())
        axes.axvline(run.jobs[0][experiment.iterations][0], color="black", linestyle="--")
        axes.set(xlim=(0, end), yticks=range(1, experiment.jobs + 1), ylabel="job")
        axes.set_title(f"{run.name}: all-reduces, {run.drops} packets dropped", loc="left", size=10)
    panels[-1].set_xlabel("seconds")

    summary.axhline(1e3 * experiment.best(runs), color="grey", linestyle=":", label="best")
    summary.axvline(experiment.iterations + 0.5, color="black", linestyle="--", label="straggler")
    summary.set(xlabel="iteration", ylabel="milliseconds an iteration")
    summary.legend(loc="upper left", bbox_to_anchor=(1, 1))
    files.save_figure(path, figure)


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

    def rows(measured: Iterator[Run]) -> Rows:
        for run in measured:
            runs.append(run)
            yield experiment.row(run, runs)

    with bottleneck(options.link, options.tcp) as link:
        if options.json:
            runs += experiment.runs([mpiexec], link)
            print(json.dumps(_result(experiment, options.tcp, runs)), flush=True)
        else:
            print(f"{_LEGEND}\n{options.jobs} jobs, {options.link} Mbit/s, {options.tcp}.\n")
            print_table(rows(experiment.runs([mpiexec], link)))
    if options.plot:
        _plot(options.plot, experiment, runs)


def _tcp(text: str) -> str:
    if not re.fullmatch(r"\w{1,15}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name such as cubic, reno or bbr")
    return text


def add_parser(benchmarks: Any) -> None:
    parser = benchmarks.add_parser(
        "interleave",
        help="jobs that share a link, with and without MLCC",
        description=f"{_LEGEND}\n{_SETTING}",
        example="mpistream bench interleave --jobs 4 --plot timeline.png",
        needs_mpi=False,
    )
    parser.option("--jobs", parsing.between(2, 8), 2, "that share the link")
    parser.option("--iterations", parsing.between(4, 1000), 30, "before the straggler")
    text = "Mbit/s in each direction, with a queue of 10 ms"
    parser.option("--link", parsing.between(50, 10_000), 200, text)
    parser.option("--tcp", _tcp, "cubic", "the kernel's congestion control, in every mode")
    parser.add_argument("--plot", type=parsing.plot_file, help="draw the timeline here")
    parser.add_json_flag()
    parser.set_defaults(run=_run)
