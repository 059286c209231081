"""The cells of a plaintext (.cells) file: a line for each row."""

import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np

from mpistream._tools.life.cell_runs import CHUNK, BadLine, Runs, Shape, find_runs, too_large

_ROW = re.compile(r"\s*[.Oo*]*")  # An indent counts as dead cells, which keeps the shape.
_IS_LIVE = np.isin(np.arange(256), list(b"Oo*"))


def _runs(rows: list[str], first_row: int) -> Runs:
    text = np.array([row.encode("ascii", "replace") for row in rows])  # NumPy pads to the longest.
    return find_runs(_IS_LIVE[text.view(np.uint8).reshape(len(rows), -1)], first_row)


def decode(file: TextIO, line: int, room: Shape) -> Iterator[tuple[Runs, Shape]]:
    """Yields batches of runs, each with the shape so far. `line` is the current line's number."""
    rows: list[str] = []
    passed = height = width = 0
    for number, text in enumerate(iter(lambda: file.readline(room[1] + CHUNK), ""), line):
        if text.lstrip().startswith(("!", "#")):
            continue
        row = text.rstrip()
        # Every row of a batch is padded to the widest, so that width counts.
        if rows and len(rows) * max(width, len(row), 1) >= CHUNK:
            yield _runs(rows, passed), (height, width)
            passed, rows = passed + len(rows), []
        rows.append(row)
        if not _ROW.fullmatch(row):
            symbol = _ROW.sub("", row, count=1)[0]
            raise BadLine(number, f"unexpected {symbol!r}; a plaintext row has only '.' and 'O'")
        if row:  # Blank lines at the end are not rows.
            height, width = passed + len(rows), max(width, len(row))
        if height > room[0] or width > room[1]:
            raise BadLine(number, too_large((height, width), room))
    if rows:
        yield _runs(rows, passed), (height, width)
