"""A machine as TOML. Times and rates carry their units, since bits and bytes are easily mixed."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from mpistream._base.errors import UsageError
from mpistream._base.files import check_unquoted, read_bytes
from mpistream._tools.model.system import System

FORMAT = 1

_LARGEST_FILE = 1 << 20
_HINT = "`mpistream model machine frontier` prints a whole file"
_SYNTAX = 'A line is like `inter_bandwidth = "25 GB/s"`, with plain spaces and quotes'
_QUANTITY = re.compile(
    r"\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*([^\s0-9]*)\s*"
)


class _Measure(NamedTuple):
    usual: str
    units: Mapping[str, float]
    least: float  # Both limits are in the usual unit.
    most: float


_PREFIXES = {"k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_TIME = _Measure(
    "us", {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1}, 0, 500_000
)
_LATENCY = _TIME._replace(least=0.001)
_RATE = _Measure(
    "GB/s",
    {f"{prefix}iB/s": 1024.0**power for power, prefix in enumerate("KMGT", 1)}
    | {
        prefix + unit: factor * size
        for prefix, factor in _PREFIXES.items()
        for unit, size in {"B/s": 1, "bit/s": 1 / 8, "b/s": 1 / 8, "bps": 1 / 8}.items()
    },
    0.001,
    1e6,
)
_MOST_IN_A_NODE = 256

_KEYS: dict[str, tuple[_Measure | None, str]] = {
    "ranks_per_node": (None, "A rank for each GPU"),
    "nics_per_node": (None, "A rank uses only one"),
    "intra_latency": (_LATENCY, "Of a message within a node"),
    "intra_bandwidth": (_RATE, "From one rank to all the others of its node together"),
    "pair_bandwidth": (_RATE, "From one rank to one other of its node"),
    "inter_latency": (_LATENCY, "Of a message between nodes, one way"),
    "handshake": (_TIME, "What the clear-to-send adds to that, unless the send is ready"),
    "inter_bandwidth": (_RATE, "Of one NIC, in each direction"),
    "message_gap": (_TIME, "What each further message of a round adds"),
    "copy_rate": (_RATE, "Of a copy in a rank's own memory"),
    "reduce_rate": (_RATE, "Of a reduction, in bytes of its result"),
    "life_rate": (_RATE, "Of Life's kernel, in bytes of float64 cells"),
    "life_overhead": (_TIME, "What else each generation of Life costs"),
}


def figures(system: System) -> dict[str, float]:
    """Returns every figure, with times in seconds and rates in bytes per second."""
    return {key: system.figure(key) for key in _KEYS}


def written(system: System, key: str) -> str:
    measure, value = _KEYS[key][0], system.figure(key)
    return f"{value / measure.units[measure.usual]:.5g} {measure.usual}" if measure else str(value)


def encode(system: System) -> str:
    lines = ["# A machine for `mpistream model --machine FILE.toml`", f"format = {FORMAT}"]
    for key, (measure, meaning) in _KEYS.items():
        value = written(system, key)
        line = f'{key} = "{value}"' if measure else f"{key} = {value}"
        origin = f"  # {system.origins[key]}" if key in system.origins else ""
        lines += ["", f"# {meaning}", line + origin]
    return "\n".join(lines)


def read(path: Path) -> System:
    try:
        content = tomllib.loads(read_bytes(path, _LARGEST_FILE).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not in UTF-8, as TOML must be") from None
    except UsageError:
        raise
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not TOML: {error}. {_SYNTAX}. {_HINT}") from None
    try:
        _check_format(content.pop("format", None))
        _check_keys(content)
        values = {key: _value(key, content[key]) for key in _KEYS}
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    printable = os.fsencode(path).decode(errors="replace")
    return System.of(printable, values)


def _check_format(version: object) -> None:
    check_unquoted("format", version)
    if type(version) is int and version > FORMAT:
        raise ValueError(f"its format, {version}, is newer than this mpistream's ({FORMAT})")
    if type(version) is not int or version != FORMAT:
        raise ValueError(f"it must begin with `format = {FORMAT}`. {_HINT}")


def _check_keys(content: Mapping[str, object]) -> None:
    for key in content:
        if key not in _KEYS:
            near = difflib.get_close_matches(key[:40].lower(), _KEYS, 1)
            advice = f"Did you mean {near[0]}?" if near else f"The keys are {', '.join(_KEYS)}"
            raise ValueError(f"{key!r:.40} is not a key. {advice}")
    if missing := [key for key in _KEYS if key not in content]:
        raise ValueError(f"it lacks {', '.join(missing)}. {_HINT}")


def _value(key: str, given: object) -> float:
    measure, line = _KEYS[key][0], f"{key} = {given!r:.40}"
    if measure is None:
        check_unquoted(key, given)
        if type(given) is not int or not 1 <= given <= _MOST_IN_A_NODE:
            raise ValueError(f"{line} must be a whole number from 1 to {_MOST_IN_A_NODE}")
        return given
    parts = _QUANTITY.fullmatch(given) if isinstance(given, str) and len(given) < 100 else None
    if not parts or not parts[2]:
        raise ValueError(f'{line} must be a number and its unit, such as "2.5 {measure.usual}"')
    if parts[2] not in measure.units:
        units = ", ".join(unit for unit in measure.units if unit.isascii())
        raise ValueError(f"{line} has the wrong unit: use one of {units}")
    value = float(parts[1]) * measure.units[parts[2]]
    least, most = (end * measure.units[measure.usual] for end in (measure.least, measure.most))
    if not least <= value <= most:
        raise ValueError(
            f"{line} is not plausible: it must be from {measure.least:,} to {measure.most:,.0f} "
            f"{measure.usual}"
        )
    return value
