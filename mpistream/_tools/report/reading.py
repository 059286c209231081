"""Reads one rank's trace. native/stream/trace/format.cpp writes it; see docs/monitoring.md."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from mpistream._base.errors import UsageError
from mpistream._base.files import check_unquoted

VERSION = 1
MOST_BYTES = 256 << 20
MOST_RANKS = 1 << 24
MPI_PEER = -1  # This stands for the unknown peers in the MPI library's own collectives.
PEER, BYTES, MESSAGES, WAIT_NS = range(4)

_FORMAT = "mpistream trace"
_FIRST_LINE_END, _END = b'"traceEvents":[\n', b"\n]}\n"

Table = NDArray[np.int64]


@dataclass(frozen=True)
class Operation:
    name: str
    bytes: int | None
    max_ns: int
    latencies: Table  # Each row has nanoseconds, and how many operations took that long.


@dataclass(frozen=True)
class Totals:
    path: Path
    sent: Table  # This and `received` have a row for each peer.
    received: Table
    operations: list[Operation]
    rank: int
    ranks: int
    host: str
    run: str
    origin_ns: int
    written_ns: int
    clock_error_ns: int
    has_ended: bool
    failure: str
    elapsed_ns: int
    waiting_ns: int
    events: int
    dropped: int
    is_sampled: bool
    unseen: int


def read_totals(path: Path) -> Totals:
    with _explaining(path):
        data = _totals_of(path, _first_line(path) or _whole(path))
        plain = {
            field.name: _field(data, field.name, field.type)
            for field in fields(Totals)
            if field.type in (int, str, bool)
        }
        if not plain["rank"] < plain["ranks"] <= MOST_RANKS:
            raise ValueError(f"it is of rank {plain['rank']} of {plain['ranks']}")
        flows = [_table(data, name, 4, MPI_PEER, plain["ranks"]) for name in ("sent", "received")]
        operations = [_operation(each) for each in _field(data, "operations", list)]
        return Totals(path, flows[0], flows[1], operations, **plain)


def read_events(totals: Totals) -> list[dict[str, Any]]:
    with _explaining(totals.path):
        trace = _whole(totals.path)
        data = _totals_of(totals.path, trace)  # A running job may have rewritten the file.
        if data.get("origin_ns") != totals.origin_ns:
            raise UsageError(f"{totals.path} was replaced while it was being read: try again")
        events: list[dict[str, Any]] = _field(trace, "traceEvents", list)
        spans = 0
        for event in events:
            _field(event, "tid", int)
            if _field(event, "ph", str) == "X":
                spans += 1
                if not (_is_time(event.get("ts")) and _is_time(event.get("dur"))):
                    for name in ("ts", "dur"):
                        check_unquoted(f"{name!r} of span {spans}", event.get(name))
                    raise ValueError(f"span {spans} has no proper 'ts' and 'dur'")
        if spans != _field(data, "events", int):
            raise ValueError(f"it has {spans} of its {data['events']} spans")
        return events


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        if not path.is_file():
            raise UsageError(f"{path} is not a file")
        if path.stat().st_size > MOST_BYTES:
            raise UsageError(f"{path} is larger than a trace can be ({MOST_BYTES >> 20} MiB)")
        yield
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def _first_line(path: Path) -> Any:
    """Parses the file without its events. Returns None if the file has been reformatted."""
    with path.open("rb") as file, suppress(ValueError):
        line = file.readline()
        if line.endswith(_FIRST_LINE_END):
            file.seek(-len(_END), os.SEEK_END)
            if file.read() == _END:
                return json.loads(line + _END)
    return None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def _whole(path: Path) -> Any:
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), "replace").rstrip()
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        if text and _FORMAT not in text:
            raise _foreign(path) from None
        rest = text[error.pos :]
        if (len(rest) < len("false") and "}" not in rest) or error.msg.startswith("Unterminated"):
            raise UsageError(
                f"{path} is cut short, after {len(content)} bytes: copy it again"
            ) from None
        raise


def _foreign(path: Path) -> UsageError:
    return UsageError(f"{path} is not a file that MPISTREAM_TRACE wrote")


def _totals_of(path: Path, trace: Any) -> dict[str, Any]:
    data = trace.get("otherData") if isinstance(trace, dict) else None
    if not isinstance(data, dict) or data.get("format") != _FORMAT:
        raise _foreign(path)
    if (version := _field(data, "version", int)) != VERSION:
        raise UsageError(
            f"{path} has format version {version}, and this mpistream reads version {VERSION}: "
            "use the one that wrote it"
        )
    return data


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e15


def _field(data: Any, name: str, kind: Any) -> Any:
    value: Any = data.get(name) if isinstance(data, dict) else None
    if type(value) is not kind or (kind is int and not 0 <= value < 1 << 63):
        if kind is int:
            check_unquoted(repr(name), value)
        raise ValueError(f"{name!r} is missing or has a value that it cannot have")
    return value


def _table(data: Any, name: str, columns: int, least_key: int, key_limit: int) -> Table:
    """Reads a table in which each row has a key and then counts."""
    rows = _field(data, name, list)
    with suppress(ValueError):
        table = np.array(rows) if rows else np.empty((0, columns), np.int64)
        if table.dtype == np.int64 and table.shape[1:] == (columns,):
            keys = table[:, 0]
            if np.all((least_key <= keys) & (keys < key_limit)) and np.all(table[:, 1:] >= 0):
                return table
    for cell in (cell for row in rows if isinstance(row, list) for cell in row):
        check_unquoted(f"a cell of {name!r}", cell)
    raise ValueError(f"{name!r} has a row that it cannot have")


def _operation(data: Any) -> Operation:
    name = _field(data, "name", str)
    size = None if data.get("bytes") is None else _field(data, "bytes", int)
    latencies = _table(data, "latencies", 2, 0, 1 << 62)
    return Operation(name, size, _field(data, "max_ns", int), latencies)
