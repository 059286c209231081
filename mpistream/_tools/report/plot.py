"""The heat maps of traffic and of waiting. It needs the `plot` extra."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from mpistream._tools import files
from mpistream._tools.report.reading import Totals
from mpistream._tools.report.summary import heat_maps

_MOST_CELLS = 256
_PANELS = (
    ("Bytes sent", "by rank", "to rank", "B", "viridis_r"),
    ("Time waited", "by rank", "for rank", "s", "plasma_r"),
)


def write_plot(path: Path, run: Sequence[Totals]) -> None:
    group, maps = heat_maps(run, _MOST_CELLS)
    figure = Figure(figsize=(9, 3.7), layout="constrained")
    edge = group * maps.shape[1] - 0.5
    for axes, cells, panel in zip(figure.subplots(1, 2), maps, _PANELS, strict=True):
        title, ylabel, xlabel, unit, colours = panel
        image = axes.imshow(
            np.where(cells > 0, cells, np.nan),  # Pairs with no traffic stay blank.
            cmap=colours,
            vmin=0,
            vmax=cells.max() or 1,
            extent=(-0.5, edge, edge, -0.5),
            interpolation="nearest",
        )
        title += f", summed over {group} x {group} ranks" if group > 1 else ""
        axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
        figure.colorbar(image, format=EngFormatter(unit))
    files.save_figure(path, figure)
