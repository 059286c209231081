"""What the plots of time against ranks have in common. It needs the `plot` extra."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter

_MOST_TICKS = 8


class _PlainLabels(LogFormatter):
    """Labels the same ticks as LogFormatter, but without exponents."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:,.10g}" if super().__call__(x, pos) else ""


def label_by_ranks(axes: Axes, rank_counts: Sequence[int], ylabel: str) -> None:
    ticks = rank_counts[:: -(-len(rank_counts) // _MOST_TICKS)]
    axes.set(xscale="log", yscale="log", xlabel="ranks", ylabel=ylabel)
    axes.set_xticks(ticks, [str(ranks) for ranks in ticks])
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.yaxis.set_minor_formatter(_PlainLabels(minor_thresholds=(2, 0.5)))
    axes.grid(which="both", alpha=0.25)
