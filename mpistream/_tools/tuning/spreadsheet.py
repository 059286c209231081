"""Tables and numbers as spreadsheets save them, in any locale."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from mpistream._base.errors import UsageError
from mpistream._base.files import read_bytes

LARGEST_FILE = 16 << 20

_HEADER_WITHIN = 100  # The header must be among this many first lines.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252"
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
_SPACER = re.compile(r"(?<=\d)[\s'\u2019_](?=\d{3}(?!\d))")
_EXPONENT = re.compile(r"(?<=\d)[\u00b2\u00b3\u00b9\u2070-\u2079\u2080-\u2089]")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}(\{other}\d{{2,3}})*\{other}\d{{3}})(\{mark}\d*)?"
        r"(e[+-]?\d{1,3})?",
        re.ASCII | re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def plain(name: str) -> str:
    """Normalizes a name, so that All-Reduce, all_reduce and allreduce are equal."""
    return re.sub(r"[\W_]+", "", name.casefold())


def read_rows(path: Path, required: Collection[str], optional: Collection[str]) -> list[Row]:
    """Returns the named columns of each row that is not blank, a comment, or the header again."""
    lines = io.StringIO(_decode(path), newline=None).readlines()
    first, delimiter, header = _find_header(path, lines, required)
    wanted = [name for name in (*required, *optional) if name in header]
    for name in wanted:
        if header.count(name) > 1:
            raise UsageError(f"{path}, line {first + 1}: there are two columns called {name}")
    columns = {name: header.index(name) for name in wanted}

    rows = []
    for line, cells in islice(_records(path, lines, first, delimiter), 1, None):
        if any(cells[len(header) :]):
            raise UsageError(
                f"{path}, line {line}: it has more cells than the header; "
                f"a cell that holds {delimiter!r} needs quotes"
            )
        cells += [""] * (len(header) - len(cells))
        named = {name: cells[column] for name, column in columns.items()}
        is_header = all(plain(cell) == name for name, cell in named.items())
        if any(named.values()) and not is_header:
            rows.append(Row(line, named))
    return rows


def _decode(path: Path) -> str:
    import chardet

    data = read_bytes(path, LARGEST_FILE)
    if data.startswith(_ARCHIVES):
        raise UsageError(f"{path} is a workbook or an archive; save the sheet as CSV")
    # The end of a file may be padding, or half a character. chardet tolerates both if its sample
    # stops before the end of its input.
    sample = max(1, len(data.rstrip(b"\x1a\0")))
    found = chardet.detect(data + b"\0", max_bytes=sample, include_encodings=_ENCODINGS.split())
    # chardet names no encoding if it sees control codes, such as those of a coloured title.
    text = data.decode(found["encoding"] or "cp1252", errors="replace")
    text = _EXPONENT.sub(r"^\g<0>", text)  # NFKC would turn 2 with a superscript 20 into 220.
    text = unicodedata.normalize("NFKC", text)  # This maps full-width digits and no-break spaces.
    return text.replace("\ufeff", "").rstrip("\x1a\0")  # Concatenated files have a BOM each.


def _find_header(
    path: Path, lines: list[str], required: Collection[str]
) -> tuple[int, str, list[str]]:
    """Returns the header's index, delimiter and names. A title or `sep=;` may come before it."""
    missing = list(required)
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in ",;\t|":
            start = line[: csv.field_size_limit()]
            cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True))
            names = [plain(cell) for cell in cells]
            missing = min(missing, [name for name in required if name not in names], key=len)
            if not missing:
                return index, delimiter, names
    raise UsageError(
        f"{path} has no column called {', '.join(missing)}; "
        f"it needs a header with {','.join(required)}"
    )


def _records(
    path: Path, lines: list[str], first: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    # Comments are blanked first, since a quote in one would run on into the next lines.
    body = ("\n" if re.match(r"\s*#(?!N/A)", text) else text for text in lines[first + 1 :])
    reader = csv.reader([lines[first], *body, "\0"], delimiter=delimiter, skipinitialspace=True)
    line = first + 1
    try:
        for cells in reader:
            if cells == ["\0"]:
                return
            if first + reader.line_num > len(lines):  # A cell has swallowed the end marker.
                raise csv.Error("a quote is never closed")
            yield line, [_unwrap(cell) for cell in cells]
            line = first + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {line}: {error}") from None


def _unwrap(cell: str) -> str:
    """Spreadsheets keep a cell as text by writing '8 or ="8"."""
    return cell.strip().removeprefix("=").strip("'\"").strip()


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Returns the decimal mark of the numbers, or None if they do not show it or disagree."""
    marks: set[str] = set()
    for cell in set(cells):
        readings = _readings(cell)
        if len(readings) == 1:
            marks.update(readings)
    return marks.pop() if len(marks) == 1 else None


def _readings(cell: str) -> dict[str, Decimal]:
    """Returns the cell's value under each decimal mark with which it is a number."""
    text = _SPACER.sub("", cell)
    return {
        mark: Decimal(text.replace(other, "").replace(mark, "."))
        for mark, other in (".,", ",.")
        if re.match(r"[+-]?[.,]?[0-9]", text) and _NUMBER[mark].fullmatch(text)
    }


def number(cell: str, mark: str | None, is_whole: bool) -> Decimal:
    """`mark` settles a cell such as 2,000, which could be two or two thousand."""
    readings = _readings(cell)
    if not readings:
        raise ValueError(f"{cell!r:.40} is not a number" if cell else "it is empty")
    if is_whole:
        readings = {key: one for key, one in readings.items() if one == one.to_integral_value()}
        if not readings:
            raise ValueError(f"{cell!r:.40} is not a whole number")
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    if mark is None:
        low, high = sorted(readings.values())
        raise ValueError(
            f"{cell!r:.40} could be {low.normalize():f} or {high.normalize():f}; "
            "save it without separators, or with more decimals"
        )
    return readings[mark]
