"""mpistream tune"""

import argparse
import math
import os
import shlex
import signal
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mpistream as ms
from mpistream._base import extras
from mpistream._tools import files, parsing
from mpistream._tools.bench.support.timing import is_oversubscribed, pin_to_core
from mpistream._tools.life.game import DEVICES
from mpistream._tools.life.gpu_support import open_gpu
from mpistream._tools.tuning.timings import COLUMNS, Table, Timing, csv_rows, read_timings, tabulate
from mpistream._tuning import model_file
from mpistream._tuning.model import Subject

MOST_POINTS = 2000  # Training holds a matrix of all pairs of a collective's points.

_DESCRIPTION = f"""\
Time each collective's algorithms, and train the model that algorithm="auto" consults.
Run it under mpiexec, placed as your job will be. With --from it needs no MPI, and trains
from CSV files of {",".join(COLUMNS)}.
To use the model, set MPISTREAM_TUNING to its path."""

_SIZES = [8 << shift for shift in range(23)]
_ROUNDS = 7
_TIMING_FLAGS = ("collectives", "sizes", "ranks", "rounds", "csv")
_ROW = "{:<16}{:<8}{:>6}{:>8}{:>8}  {}"


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "tune",
        help="learn which algorithm is fastest for each collective",
        description=_DESCRIPTION,
        example="mpiexec -n 2 mpistream tune --output tuning.json --csv timings.csv",
    )
    add = parser.add_argument
    parser.option("--output", Path, "tuning.json", "the model")
    add("--from", dest="sources", type=Path, nargs="+", metavar="CSV", help="train from these")
    parser.option("--device", DEVICES, "host", "of the buffers")
    add("--collectives", type=parsing.collectives, help="a list (all five)")
    add("--sizes", type=parsing.sizes, help="bytes of the whole vector (8,16,32 ... 32M)")
    add("--ranks", type=parsing.rank_counts, help="rank counts (2,3,4,6,8 ... all)")
    add("--rounds", type=parsing.positive, help=f"samples of each algorithm ({_ROUNDS})")
    add("--csv", type=Path, help="save the timings here too")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    extras.require("tune", "training")
    for table in (*(options.sources or ()), options.csv):
        if table and os.path.realpath(table) == os.path.realpath(options.output):
            raise ms.UsageError(f"the model would overwrite the timings in {table}")
    if options.sources:
        _train_from_files(options)
    else:
        _time_and_train(options)


def _train_from_files(options: argparse.Namespace) -> None:
    for flag in _TIMING_FLAGS:
        if getattr(options, flag) is not None:
            raise ms.UsageError(f"--{flag} is for timing, and --from times nothing")
    files.check_writable(options.output)
    device = "host" if options.device == "host" else "gpu"
    timings = [timing for path in options.sources for timing in read_timings(path, device)]
    report = _train(timings, options.output)
    if parsing.is_launched_first():
        print(report)


def _time_and_train(options: argparse.Namespace) -> None:
    from tqdm import tqdm

    from mpistream._runtime.mpi import MPI
    from mpistream._tools.bench.support import collectives_sweep as sweeping

    world, on_gpu = MPI.COMM_WORLD, options.device != "host"
    if world.size == 1:
        raise ms.UsageError("timing needs ranks: run `mpiexec -n 2 mpistream tune`, or give --from")
    for ranks in options.ranks or ():
        if not 2 <= ranks <= world.size:
            raise ms.UsageError(f"--ranks has {ranks}, but each must be from 2 to {world.size}")
    is_crowded = is_oversubscribed(world)
    open_gpu(options.device) if on_gpu else pin_to_core(world)
    os.environ.pop("MPISTREAM_TUNING", None)  # It may name the file that this run will write.
    comm = ms.Comm()
    cases = sweeping.plan(
        options.ranks or sweeping.default_rank_counts(sweeping.topology_of(comm)),
        options.collectives or model_file.COLLECTIVES,
        options.sizes or _SIZES,
    )
    _check_count(len(cases) * len(set(options.sizes or _SIZES)))
    so_far = Path(f"{options.output}.partial.csv")
    with comm._open_context().agreeing("mpistream tune"):
        for path in (options.output, so_far, options.csv):
            if path and comm.rank == 0:
                files.check_writable(path)

    # Python would not see Ctrl-C inside an MPI call, and the timings so far are already on disk.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    results = sweeping.sweep(comm, cases, on_gpu, options.rounds or _ROUNDS)
    if comm.rank != 0:
        for _ in results:
            pass
        return
    if is_crowded:
        print("There are more ranks than cores, so the times hold only for jobs as crowded.")
    print(f"If this is interrupted, run `mpistream tune --from {shlex.quote(str(so_far))}`.")
    timings: list[Timing] = []
    tqdm.monitor_interval = 0  # tqdm's monitor thread would share the rank's core.
    total = sum(map(len, cases.values()))
    for result in tqdm(results, total=total, unit="point", miniters=1, mininterval=1):
        timings += result
        files.save_csv(so_far, csv_rows(timings))
    if options.csv:
        files.save_csv(options.csv, csv_rows(timings))
    print(_train(timings, options.output))
    so_far.unlink(missing_ok=True)


def _check_count(points: int) -> None:
    if points > MOST_POINTS:
        raise ms.UsageError(
            f"a collective has {points} combinations of ranks, nodes and bytes; "
            f"the limit is {MOST_POINTS}"
        )


def _train(timings: Sequence[Timing], output: Path) -> str:
    """Trains and saves the model, and returns the report to print."""
    tables = tabulate(timings)
    if not tables:
        raise ms.UsageError(
            "there is nothing to compare: no collective has the times of two algorithms "
            "for the same ranks, nodes and bytes"
        )
    _check_count(max(map(len, tables.values())))
    from mpistream._tools.tuning import training

    model = {subject: training.fit(table) for subject, table in tables.items()}
    with files.replacing(output) as file:
        file.write(model_file.encode(model))
    lines = _slowdowns(tables)
    if blank := sum(math.isnan(timing.seconds) for timing in timings):
        lines.append(f"Rows left out, as they have no time: {blank}.")
    if alone := len({timing[:2] for timing in timings}) - sum(map(len, tables.values())):
        lines.append(f"Points left out, as fewer than two algorithms were timed there: {alone}.")
    lines.append(f"Wrote the model {model_file.digest(model)}. To use it:")
    lines.append(f"  export MPISTREAM_TUNING={shlex.quote(str(output.absolute()))}")
    return "\n".join(lines)


def _slowdowns(tables: dict[Subject, Table]) -> list[str]:
    from mpistream._tools.tuning import training

    def row(name: str, device: str, points: int, slowdowns: list[float], note: str) -> str:
        figures = [f"{f(slowdowns):.3f}" if slowdowns else "-" for f in (statistics.fmean, max)]
        return _ROW.format(name, device, points, *figures, note).rstrip()

    lines = [
        "The time of the model's choice over the best algorithm's, on points held out of training:",
        _ROW.format("collective", "device", "points", "mean", "worst", "best single algorithm"),
    ]
    every = []
    for (device, collective), table in tables.items():
        slowdowns, single = training.held_out_slowdowns(table), training.best_single(table)
        note = "{}, mean {:.3f}".format(*single) if single else ""
        lines.append(row(collective, device, len(table), slowdowns, note))
        every += slowdowns
    if len(tables) > 1:
        lines.append(row("all", "", sum(map(len, tables.values())), every, ""))
    return lines
