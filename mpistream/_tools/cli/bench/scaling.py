"""mpistream bench scaling"""

import argparse
import shlex
from pathlib import Path
from typing import Any

from mpistream._tools import parsing
from mpistream._tools.bench import scaling
from mpistream._tools.bench.launcher import find_launcher
from mpistream._tools.cli import files
from mpistream._tools.life.game import DTYPES

_DESCRIPTION = """\
Strong and weak scaling of Life in each --comm mode, as a CSV file and a plot.
Run it alone: it launches a job for each point, and compares their checksums."""

_ROW = "{:>7}{:>7}{:>10}{:>16}{:>14}  {}"


def _command(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a command: {error}") from None


def add_parser(benchmarks: Any) -> None:
    parser = benchmarks.add_parser(
        "scaling",
        help="strong and weak scaling of Life, with a plot",
        description=_DESCRIPTION,
        example="mpistream bench scaling --ranks 1,2 --size 4096x4096 --steps 200",
        needs_mpi=False,
    )

    def add(flag: str, kind: Any, default: object, text: str) -> None:
        parser.add_argument(flag, type=kind, default=default, help=f"{text} (%(default)s)")

    add("--ranks", parsing.rank_counts, "1,2,4", "rank counts")
    parser.add_argument("--sweep", choices=scaling.SWEEPS, help="only this one (both)")
    add("--size", parsing.grid_size, "2048x2048", "the torus of the strong sweep")
    add("--block", parsing.grid_size, "1024x1024", "a rank's cells in the weak sweep")
    add("--steps", parsing.positive, 1000, "generations a launch")
    add("--repeats", parsing.positive, 1, "launches a point")
    parser.add_argument("--dtype", choices=DTYPES, default="uint8", help="of a cell (%(default)s)")
    parser.add_argument(
        "--launcher",
        type=_command,
        metavar="COMMAND",
        help="with its options, before '-n RANKS' (srun in a Slurm job, otherwise mpiexec)",
    )
    add("--timeout", parsing.positive, 600, "seconds that a launch may take")
    add("--csv", Path, "scaling.csv", "a row for each launch")
    add("--plot", parsing.plot_file, "scaling.png", "PNG, SVG or PDF")
    parser.add_argument(
        "--no-plot", dest="plot", action="store_const", const=None, help="write only the CSV file"
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    launcher = find_launcher(options.launcher, options.timeout)
    files.check_writable(options.csv)
    if options.plot:
        files.check_plot(options.plot)
    sizes = {"strong": options.size, "weak": options.block}
    if options.sweep:
        sizes = {options.sweep: sizes[options.sweep]}

    print(_ROW.format("sweep", "ranks", "comm", "size", "us a step", "").rstrip(), flush=True)
    samples = []
    for sample in scaling.measure(
        launcher, sizes, options.ranks, options.steps, options.dtype, options.repeats
    ):
        samples.append(sample)
        with files.replacing(options.csv) as file:  # each time, so that a failure loses nothing
            file.write(scaling.as_csv(samples).encode())
        size, time = f"{sample.rows}x{sample.columns}", f"{1e6 * sample.seconds_per_step:.2f}"
        note = "more ranks than cores" if sample.oversubscribed else ""
        row = _ROW.format(sample.sweep, sample.ranks, sample.comm, size, time, note)
        print(row.rstrip(), flush=True)
    if options.plot:
        from mpistream._tools.bench.scaling_plot import write_plot

        with files.replacing(options.plot) as file:
            write_plot(file, options.plot.suffix[1:].lower(), samples)
    print(
        f"The checksums agree. Wrote {options.csv}"
        + (f" and {options.plot}" if options.plot else "")
    )
