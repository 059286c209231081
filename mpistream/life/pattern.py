"""Patterns, and the reader of RLE files."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import mpistream as ms
from mpistream.life.kernel import Cells

LARGEST_FILE = 256 << 20

_HEADER = re.compile(
    r"x\s*=\s*(\d{1,18})\s*[,;]?\s*y\s*=\s*(\d{1,18})\s*[,;]?\s*(?:rule\s*=\s*(.*?))?\s*,?",
    re.IGNORECASE | re.ASCII,
)
_CONWAY = {"b3/s23", "s23/b3", "b3s23", "23/3", "life", ""}
_TOKEN = re.compile(r"([0-9]+)|(\S)")
_MOST_DIGITS = 12


@dataclass(frozen=True)
class Pattern:
    shape: tuple[int, int]
    runs: Cells  # of live cells: [row, column, length]

    def place(self, grid: ms.Grid, block: Cells) -> None:
        """Sets this rank's part of the pattern, centred on the grid."""
        (rows, columns), (height, width) = grid.owned, block.shape
        row = self.runs[:, 0] + (grid.shape[0] - self.shape[0]) // 2 - rows.start
        start = self.runs[:, 1] + (grid.shape[1] - self.shape[1]) // 2 - columns.start
        stop = start + self.runs[:, 2]
        ours = (row >= 0) & (row < height) & (stop > 0) & (start < width)
        for at, first, last in zip(row[ours], start[ours], stop[ours], strict=True):
            block[at, max(first, 0) : last] = 1


def _read_lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise ms.UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > LARGEST_FILE:
        raise ms.UsageError(f"{path} is larger than the limit of {LARGEST_FILE >> 20} MiB")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only comments are beyond ASCII, so their encoding does not matter.
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    return re.split(r"\r\n|\r|\n", text)


class _RleReader:
    def __init__(self, room: tuple[int, int]) -> None:
        self._room = room
        self._shape = (0, 0)
        self._runs: list[tuple[int, int, int]] = []
        self._row = self._column = 0
        self._digits = ""
        self.has_begun = self.has_ended = False

    def read(self, line: str) -> None:
        if not self.has_begun and line[0] in "xX":
            self._read_header(line)
        else:
            self._read_cells(line)
        self.has_begun = True

    def pattern(self) -> Pattern:
        return Pattern(self._shape, np.array(self._runs, np.int64).reshape(-1, 3))

    def _read_header(self, line: str) -> None:
        header = _HEADER.fullmatch(line)
        if header is None:
            raise ValueError("the header should read like 'x = 3, y = 3, rule = B3/S23'")
        rule = header[3] or ""
        if rule.partition(":")[0].replace(" ", "").lower() not in _CONWAY:
            raise ValueError(f"the rule is {rule!r}, but only Conway's B3/S23 is supported")
        self._grow(int(header[2]), int(header[1]))

    def _read_cells(self, line: str) -> None:
        for digits, symbol in (token.groups() for token in _TOKEN.finditer(line)):
            if digits:
                self._digits += digits  # a wrapped line may split a count
                if len(self._digits) > _MOST_DIGITS:
                    raise ValueError(f"the run length {self._digits[:_MOST_DIGITS]}... is absurd")
                continue
            count, self._digits = int(self._digits or 1), ""
            if symbol == "!":
                self.has_ended = True
                return
            if symbol == "$":
                self._row, self._column = self._row + count, 0
            elif symbol in "bB.":
                self._column += count
            elif symbol in "oOA":
                self._grow(self._row + 1, self._column + count)
                self._runs.append((self._row, self._column, count))
                self._column += count
            else:
                raise ValueError(f"unexpected {symbol!r}; RLE has counts, 'b', 'o', '$' and '!'")

    def _grow(self, rows: int, columns: int) -> None:
        if rows <= self._shape[0] and columns <= self._shape[1]:
            return
        self._shape = (max(self._shape[0], rows), max(self._shape[1], columns))
        if rows > self._room[0] or columns > self._room[1]:
            raise ValueError(
                f"the pattern needs {self._shape[0]}x{self._shape[1]} cells (rows x columns), "
                f"but the grid is {self._room[0]}x{self._room[1]}; raise --size"
            )


def read_pattern(path: Path, room: tuple[int, int]) -> Pattern:
    """Reads an RLE file whose pattern must fit in `room` rows and columns."""
    reader = _RleReader(room)
    last = 1
    for number, line in enumerate(map(str.strip, _read_lines(path)), 1):
        if not line or line.startswith("#"):
            continue
        last = number
        try:
            reader.read(line)
        except ValueError as error:
            raise ms.UsageError(f"{path}, line {number}: {error}") from None
        if reader.has_ended:
            return reader.pattern()
    problem = "ends without '!', so it may be cut short" if reader.has_begun else "has no pattern"
    raise ms.UsageError(f"{path}, line {last}: the file {problem}")
