"""Prints a benchmark's rows as they come."""

from collections.abc import Iterator, Mapping

Rows = Iterator[Mapping[str, float | str]]


def _cell(value: float | str) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.2g}" if 0 < value < 0.01 else f"{value:.2f}"


def print_table(rows: Rows, *, is_printer: bool = True) -> None:
    """Every rank must draw the rows, since that is what runs the benchmark."""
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
