"""Tables for a terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

Row = dict[str, Any]
Rows = Iterator[Row]


def aligned(lines: Sequence[Sequence[str]]) -> list[str]:
    """Joins the cells of each line, right-aligned in columns."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.rjust, line, widths)) for line in lines]


def _cell(value: float | str | None) -> str:
    if value is None:
        return "-"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.2g}" if 0 < value < 0.01 else f"{value:.2f}"


def print_table(rows: Rows, *, is_printer: bool = True) -> None:
    """Prints rows as they come. Every rank must call this, as iterating runs the benchmark."""
    for index, row in enumerate(rows):
        if not is_printer:
            continue
        layouts = [
            "<14" if isinstance(value, str) else f">{max(len(name), 8)}"
            for name, value in row.items()
        ]
        cells = [_cell(value) for value in row.values()]
        for line in [list(row), cells] if index == 0 else [cells]:
            print("  " + "  ".join(map(format, line, layouts)).rstrip(), flush=True)
