"""Strong and weak scaling of Life: a launch for each rank count and mode."""

import argparse
import shlex
import statistics
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import mpistream as ms
from mpistream._tools import files, parsing
from mpistream._tools.bench.support.launcher import Launcher, find_launcher
from mpistream._tools.life.game import DTYPES, MODES
from mpistream.patterns.decomposition import choose_dims

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEGEND = """\
Strong and weak scaling of Life in each --comm mode, as a CSV file and a plot.
Run it alone: it launches a job for each point, and compares their checksums."""
_ROW = "{:>7}{:>7}{:>10}{:>16}{:>14}  {}"
_FORMAT = 1
_SWEEPS = ("strong", "weak")
_COPIED = ("ranks", "comm", "dtype", "transport", "steps", "seconds_per_step", "checksum")


class Sample(NamedTuple):
    """One launch, and one row of the CSV."""

    format: int
    sweep: str
    ranks: int
    comm: str
    repeat: int
    rows: int
    columns: int
    dims: str
    dtype: str
    transport: str
    oversubscribed: int
    steps: int
    seconds_per_step: float
    checksum: str


def _torus(sweep: str, size: tuple[int, int], ranks: int) -> tuple[int, int]:
    if sweep == "strong":
        return size
    down, across = choose_dims((ranks, ranks), (1, 1), ranks, (0, 0)) or (ranks, 1)
    return size[0] * down, size[1] * across


def _measure(launcher: Launcher, options: argparse.Namespace) -> Iterator[Sample]:
    sizes = {"strong": options.size, "weak": options.block}
    sweeps = [options.sweep] if options.sweep else _SWEEPS
    # The mode varies fastest, so that the machine's drift affects all three alike.
    launches = product(sweeps, options.ranks, range(options.repeats), MODES)
    witnesses: dict[tuple[int, int], Sample] = {}
    for sweep, ranks, repeat, mode in launches:
        rows, columns = _torus(sweep, sizes[sweep], ranks)
        flags = f"--size={rows}x{columns}", f"--steps={options.steps}", f"--dtype={options.dtype}"
        result = launcher.life(ranks, *flags, f"--comm={mode}")
        sample = Sample(
            format=_FORMAT,
            sweep=sweep,
            repeat=repeat,
            rows=rows,
            columns=columns,
            dims="x".join(map(str, result["dims"])),
            oversubscribed=int(result["oversubscribed"]),
            **{name: result[name] for name in _COPIED},
        )
        witness = witnesses.setdefault((rows, columns), sample)
        if sample.checksum != witness.checksum:
            sides = (
                f"{s.checksum} with --comm {s.comm} on {s.ranks} ranks" for s in (witness, sample)
            )
            raise ms.Error(f"the {rows}x{columns} torus has checksum {', but '.join(sides)}")
        yield sample


def _draw_sweep(axes: "Axes", samples: Sequence[Sample]) -> None:
    from mpistream._tools.charts import label_by_ranks

    first, counts = samples[0], sorted({sample.ranks for sample in samples})
    starts = []
    for mode, marker in zip(MODES, "osv^", strict=True):
        repeats = [
            [1e6 * s.seconds_per_step for s in samples if (s.comm, s.ranks) == (mode, ranks)]
            for ranks in counts
        ]
        medians = [statistics.median(times) for times in repeats]
        (line,) = axes.plot(counts, medians, marker=marker, label=f"--comm {mode}")
        axes.vlines(counts, [*map(min, repeats)], [*map(max, repeats)], color=line.get_color())
        starts.append(medians[0])

    is_strong = first.sweep == "strong"
    ideal = [min(starts) * (counts[0] / ranks if is_strong else 1) for ranks in counts]
    axes.plot(counts, ideal, color="grey", linestyle=":", label="ideal", zorder=1)
    crowded = sorted({sample.ranks for sample in samples if sample.oversubscribed})
    for ranks in crowded:
        label = "more ranks than cores" if ranks == crowded[0] else None
        axes.axvspan(ranks / 1.08, ranks * 1.08, color="mistyrose", label=label, zorder=0)

    cells = f"{first.rows * first.columns // first.ranks:,} {first.dtype} cells a rank"
    size = f"{first.rows} x {first.columns} {first.dtype} cells" if is_strong else cells
    axes.set_title(f"{first.sweep.capitalize()} scaling: {size}")
    label_by_ranks(axes, counts, "microseconds a generation")
    axes.legend()


def _plot(path: Path, samples: Sequence[Sample]) -> None:
    """Points are the medians of the repeats, and bars their range."""
    from matplotlib.figure import Figure

    sweeps = list(dict.fromkeys(sample.sweep for sample in samples))
    figure = Figure(figsize=(5.5 * len(sweeps), 4.2), layout="constrained")
    for index, sweep in enumerate(sweeps, 1):
        axes = figure.add_subplot(1, len(sweeps), index)
        _draw_sweep(axes, [sample for sample in samples if sample.sweep == sweep])
    files.save_figure(path, figure, dpi=130)


def _run(options: argparse.Namespace) -> None:
    launcher = find_launcher(options.launcher, options.timeout)
    files.check_writable(options.csv)
    if options.plot:
        files.check_plot(options.plot)
    print(_ROW.format("sweep", "ranks", "comm", "size", "us a step", "").rstrip(), flush=True)
    samples = []
    for sample in _measure(launcher, options):
        samples.append(sample)
        # The file is rewritten after each launch, so that a later failure loses no rows.
        files.save_csv(options.csv, [Sample._fields, *samples])
        size, time = f"{sample.rows}x{sample.columns}", f"{1e6 * sample.seconds_per_step:.2f}"
        note = "more ranks than cores" if sample.oversubscribed else ""
        row = _ROW.format(sample.sweep, sample.ranks, sample.comm, size, time, note)
        print(row.rstrip(), flush=True)
    if options.plot:
        _plot(options.plot, samples)
    written = f"{options.csv} and {options.plot}" if options.plot else options.csv
    print(f"The checksums agree. Wrote {written}")


def _command(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a command: {error}") from None


def add_parser(benchmarks: Any) -> None:
    parser = benchmarks.add_parser(
        "scaling",
        help="strong and weak scaling of Life, with a plot",
        description=_LEGEND,
        example="mpistream bench scaling --ranks 1,2 --size 4096x4096 --steps 200",
        needs_mpi=False,
    )
    parser.option("--ranks", parsing.rank_counts, "1,2,4", "rank counts")
    parser.add_argument("--sweep", choices=_SWEEPS, help="only this one (both)")
    parser.option("--size", parsing.grid_size, "2048x2048", "the torus of the strong sweep")
    parser.option("--block", parsing.grid_size, "1024x1024", "a rank's cells in the weak sweep")
    parser.option("--steps", parsing.positive, 1000, "generations a launch")
    parser.option("--repeats", parsing.positive, 1, "launches a point")
    parser.option("--dtype", DTYPES, "uint8", "of a cell")
    parser.add_argument(
        "--launcher",
        type=_command,
        metavar="COMMAND",
        help="with its options, before '-n RANKS' (srun in a Slurm job, otherwise mpiexec)",
    )
    parser.option("--timeout", parsing.positive, 600, "seconds that a launch may take")
    parser.option("--csv", Path, "scaling.csv", "a row for each launch")
    parser.option("--plot", parsing.plot_file, "scaling.png", "PNG, SVG or PDF")
    parser.add_argument(
        "--no-plot", dest="plot", action="store_const", const=None, help="write only the CSV file"
    )
    parser.set_defaults(run=_run)
