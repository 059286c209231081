"""The pictures of docs/performance.md. Each point is the worse ratio of the MPIs that ran."""

from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.tables import size_text
from mpistream._tools.files import replacing


class Line(NamedTuple):
    label: str
    benchmark: str
    column: str
    only: tuple[str, str] | None = None  # the rows with this value in this column


def _collective(name):
    return [
        Line(label, "collectives", f"{kind}/mpi", ("collective", name))
        for label, kind in (("comm.zeros", "zeros"), ("NumPy", "numpy"))
    ]


# For each picture, its panels. A panel has a title, the column of its x axis, and lines.
_PICTURES = {
    "messages": [
        (
            "Ping-pong",
            "bytes",
            [
                Line("comm.zeros", "pingpong", "direct/mpi_c"),
                Line("NumPy", "pingpong", "numpy/mpi_c"),
                Line("proxy, over TCP", "proxy", "numpy/mpi4py"),
            ],
        ),
        (
            "Life",
            "side",
            [
                Line(f"--comm {mode}", "life", f"{mode}/mpi_c")
                for mode in ("ready", "standard", "fused")
            ],
        ),
        (
            "All-to-allv on one node",
            "bytes",
            [
                Line("counts kept", "alltoallv", "kept/mpi"),
                Line("new counts, given to MPI", "alltoallv", "auto/mpi"),
                Line("new counts for both", "alltoallv", "auto/counting"),
            ],
        ),
    ],
    "collectives": [
        ("All-reduce", "bytes", _collective("allreduce")),
        ("Reduce-scatter", "bytes", _collective("reduce_scatter")),
        ("All-gather", "bytes", _collective("allgather")),
    ],
}


def _points(results, line, x):
    points = {}
    for result in results:
        for row in result["rows"] if result["benchmark"] == line.benchmark else ():
            is_its = line.only is None or row[line.only[0]] == line.only[1]
            if is_its and row.get(line.column):
                points[row[x]] = max(points.get(row[x], 0), row[line.column])
    return dict(sorted(points.items()))


def _draw_panel(axes, results, title, x, lines):
    ticks = set()
    for index, line in enumerate(lines):
        if points := _points(results, line, x):
            style = {"marker": "os^"[index], "markersize": 4, "color": f"C{index}"}
            axes.plot(list(points), list(points.values()), label=line.label, **style)
            ticks.update(points)
    axes.axhline(1, color="grey", linestyle=":")
    axes.set(title=title, xscale="log", xlabel="cells a side" if x == "side" else x)
    labels = [size_text(tick) if x == "bytes" else f"{tick:,}" for tick in sorted(ticks)]
    axes.set_xticks(sorted(ticks), [label.replace(" ", "\n") for label in labels])
    axes.set_xticks([], minor=True)
    axes.tick_params(labelsize="small")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.legend(frameon=False, fontsize="small")


def draw(results, folder):
    """Returns the files written: those for which every panel has results."""
    written = []
    for name, panels in _PICTURES.items():
        if not all(any(_points(results, line, x) for line in lines) for _, x, lines in panels):
            continue
        figure = Figure(figsize=(11, 3), layout="constrained")
        row = figure.subplots(1, len(panels), sharey=True)
        for axes, panel in zip(row, panels, strict=True):
            _draw_panel(axes, results, *panel)
        row[0].set(ylabel="our time over MPI's", ylim=(0, 1.25 * row[0].get_ylim()[1]))
        folder.mkdir(parents=True, exist_ok=True)
        written.append(folder / f"bench-{name}.png")
        with replacing(written[-1]) as file:
            figure.savefig(file, format="png", dpi=110)
    return written
