"""The plot of a study: modelled time against ranks."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

from matplotlib.figure import Figure

from mpistream._tools import files
from mpistream._tools.charts import label_by_ranks
from mpistream._tools.model.studies import times
from mpistream._tools.tables import Row

_MOST_COLUMNS = 3
_LETTERS_AN_INCH = 11
_STYLES = {
    "bound": {"color": "grey", "linestyle": ":", "marker": ""},
    "no-overhead": {"color": "grey", "linestyle": ":", "marker": ""},
    "published": {"color": "black", "linestyle": "", "marker": "x"},
}


def write_plot(path: Path, title: str, panels: Mapping[str, Sequence[Row]]) -> None:
    columns = min(len(panels), _MOST_COLUMNS)
    lines = -(-len(panels) // columns)
    figure = Figure(figsize=(max(6.5, 3.8 * columns), 0.7 + 3 * lines), layout="constrained")
    # The title may name a user's file, which Matplotlib's own wrapping would parse as math.
    width = int(_LETTERS_AN_INCH * figure.get_figwidth())
    figure.suptitle(textwrap.fill(title, width), parse_math=False)
    for index, (name, rows) in enumerate(panels.items()):
        axes = figure.add_subplot(lines, columns, index + 1)
        ranks = [row["ranks"] for row in rows]
        for series, marker in zip(times(rows[0]), cycle("os^v")):
            style = {"marker": marker, "markersize": 5, "fillstyle": "none"}
            # A log axis cannot show zero.
            values = [times(row)[series] or float("nan") for row in rows]
            axes.plot(ranks, values, label=series, **style | _STYLES.get(series, {}))  # type: ignore[arg-type]
        axes.set_title(name, fontsize="medium")
        label_by_ranks(axes, ranks, "" if index % columns else "microseconds")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    files.save_figure(path, figure)
