"""The timings that a model learns from, and their CSV file."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Context
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from mpistream._base.errors import UsageError
from mpistream._tools.tuning.spreadsheet import decimal_mark, number, plain, read_rows
from mpistream._tuning.model import DEVICES, Point, Subject
from mpistream._tuning.model_file import CANDIDATES, COLLECTIVES

COLUMNS = ("collective", "ranks", "nodes", "bytes", "algorithm", "seconds")

_NOT_TIMED = ("", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none")
_SYNONYMS = {"broadcast": "bcast", "cpu": "host", "cuda": "gpu", "hip": "gpu"}


class Timing(NamedTuple):
    subject: Subject
    point: Point
    algorithm: str
    seconds: float  # It is NaN for a row that has no time.


Table = Mapping[Point, Mapping[str, float]]  # The seconds of each algorithm that was timed.


def tabulate(timings: Iterable[Timing]) -> dict[Subject, Table]:
    """Takes the median of repeats, and keeps the points that have algorithms to compare."""
    repeats: dict[tuple[Subject, Point], dict[str, list[float]]] = defaultdict(dict)
    for subject, point, algorithm, seconds in sorted(t for t in timings if t.seconds > 0):
        repeats[subject, point].setdefault(algorithm, []).append(seconds)
    tables: dict[Subject, dict[Point, dict[str, float]]] = defaultdict(dict)
    for (subject, point), times in repeats.items():
        if len(times) > 1:
            tables[subject][point] = {name: statistics.median(times[name]) for name in times}
    return dict(tables)


def csv_rows(timings: Iterable[Timing]) -> Iterator[tuple[object, ...]]:
    yield (*COLUMNS, "device")
    for subject, point, algorithm, seconds in timings:
        yield subject.collective, *point, algorithm, seconds, subject.device


def read_timings(path: Path, device: str) -> list[Timing]:
    """`device` applies to the rows that name no device."""
    rows = read_rows(path, COLUMNS, optional=["device"])
    numeric = ("ranks", "nodes", "bytes", "seconds")
    mark = decimal_mark(row.cells[column] for row in rows for column in numeric)
    parsers: dict[str, Callable[[str], Any]] = {
        "device": cache(lambda cell: one_of(DEVICES, cell or device)),
        "collective": cache(partial(one_of, COLLECTIVES)),
        "algorithm": cache(partial(one_of, CANDIDATES)),
        "ranks": cache(partial(_count, mark, 1)),
        "nodes": cache(partial(_count, mark, 1)),
        "bytes": cache(partial(_count, mark, 0)),
        "seconds": partial(_seconds, mark),
    }
    timings = []
    for line, cells in rows:
        values = {}
        for column, parse in parsers.items():
            try:
                values[column] = parse(cells.get(column, ""))
                if column == "nodes" and values["nodes"] > values["ranks"]:
                    raise ValueError(f"{values['ranks']} ranks cannot fill {values['nodes']} nodes")
            except ValueError as error:
                raise UsageError(f"{path}, line {line}, column {column}: {error}") from None
        subject = Subject(values["device"], values["collective"])
        point = Point(values["ranks"], values["nodes"], values["bytes"])
        timings.append(Timing(subject, point, values["algorithm"], values["seconds"]))
    return timings


def one_of(names: tuple[str, ...], spelling: str) -> str:
    key = _SYNONYMS.get(plain(spelling), plain(spelling))
    for name in names:
        if plain(name) == key:
            return name
    raise ValueError(f"{spelling!r:.40} is not one of {', '.join(names)}")


def _count(mark: str | None, least: int, cell: str) -> int:
    value = number(cell, mark, is_whole=True)
    if not least <= value < 1 << 60:
        raise ValueError(f"{cell!r:.40} is not from {least} to 2^60")
    _, digits, exponent = value.as_tuple()
    if len(digits) >= 3 and int(exponent) > 0:  # A narrow column saves 1048576 as 1.05E+06.
        power: int = 2 ** round(math.log2(value))
        if Context(len(digits)).create_decimal(power) == value:
            return power
    return int(value)


def _seconds(mark: str | None, cell: str) -> float:
    if cell.casefold() in _NOT_TIMED:
        return math.nan
    value = float(number(cell, mark, is_whole=False))
    if not 1e-15 < value < 1e15:
        hint = "; if it was rounded, show more decimals before saving" if value == 0 else ""
        raise ValueError(f"{cell!r:.40} is not a time that a collective could take{hint}")
    return value
