"""The plot of a scaling study: a panel for each sweep."""

import statistics
from collections.abc import Sequence
from typing import BinaryIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpistream._tools.bench.scaling import Sample
from mpistream._tools.charts import label_by_ranks
from mpistream._tools.life.game import MODES


def _draw_sweep(axes: Axes, samples: Sequence[Sample]) -> None:
    first, counts = samples[0], sorted({sample.ranks for sample in samples})
    starts = []
    for mode, marker in zip(MODES, "os^", strict=True):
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


def write_plot(file: BinaryIO, kind: str, samples: Sequence[Sample]) -> None:
    """Points are the medians of the repeats, and bars their range."""
    sweeps = list(dict.fromkeys(sample.sweep for sample in samples))
    figure = Figure(figsize=(5.5 * len(sweeps), 4.2), layout="constrained")
    for index, sweep in enumerate(sweeps, 1):
        axes = figure.add_subplot(1, len(sweeps), index)
        _draw_sweep(axes, [sample for sample in samples if sample.sweep == sweep])
    figure.savefig(file, format=kind, dpi=130)
