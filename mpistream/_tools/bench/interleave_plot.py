"""The timeline of `bench interleave`: who is on the link when, and what an iteration takes."""

from collections.abc import Sequence
from typing import BinaryIO

from matplotlib.figure import Figure

from mpistream._tools.bench.interleave import CONTROLS, Experiment, Run


def write_plot(file: BinaryIO, kind: str, experiment: Experiment, runs: Sequence[Run]) -> None:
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
    figure.savefig(file, format=kind, dpi=100)
