"""What `mpistream model` prints and draws. Every output says that its times are modelled."""

import argparse
import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from mpistream._tools.model import calibration, machine_file
from mpistream._tools.model.system import System
from mpistream._tools.tables import Row, aligned

_WIDTH = 100
_FRONTIER = """
Error on the {points} points not fitted: {mean_error:.1%} on average, {worst_error:+.1%} at worst.
Fitted:
  {figures}
Published in {credit}.
`stream`, `ready` and `standard` are MPI Advance's stream-triggered sends, not mpistream's."""


def _size(size: int) -> str:
    for suffix, shift in (("G", 30), ("M", 20), ("K", 10)):
        if size % (1 << shift) == 0:
            return f"{size >> shift} {suffix}iB"
    return f"{size} B"


def _cell(column: str, value: Any) -> str:
    if column.endswith("_us"):
        return f"{value:,.{int(value < 100)}f}"
    if column == "error":
        return f"{value:+.1%}"
    if column == "fitted":
        return "yes" if value else "no"
    return _size(value) if column == "bytes" else str(value)


def _print_table(rows: Sequence[Row]) -> None:
    lines = [[column.removesuffix("_us") for column in rows[0]]]
    lines += [[_cell(*item) for item in row.items()] for row in rows]
    print(*aligned(lines), sep="\n")


def _print_assumed(system: System, is_life: bool) -> None:
    keys = (key for key in machine_file.figures(system) if is_life or not key.startswith("life"))
    if assumed := [key for key in keys if system.origins.get(key, "").startswith("assumed")]:
        print(textwrap.fill(f"Assumed, and not calibrated: {', '.join(assumed)}.", _WIDTH))


def _print_json(options: argparse.Namespace, system: System, content: Mapping[str, Any]) -> None:
    machine = {"name": system.name, **machine_file.figures(system), "origins": system.origins}
    head = {"format": 1, "modelled": True, "workload": options.workload, "machine": machine}
    print(json.dumps(head | dict(content)))


def _draw(options: argparse.Namespace, title: str, panels: Mapping[str, Sequence[Row]]) -> None:
    if options.plot:
        from mpistream._tools.model.plot import write_plot

        write_plot(options.plot, title, panels)


def describe_crossovers(crossovers: Sequence[Row]) -> list[str]:
    return [
        f"{_size(one['bytes'])}: {one['algorithm']} "
        + (
            f"beats {one['overtakes']} from {one['from_ranks']} ranks"
            if one["from_ranks"]
            else f"has not overtaken {one['overtakes']}"
        )
        for one in crossovers
    ]


def show(
    options: argparse.Namespace,
    system: System,
    subject: str,
    rows: Sequence[Row],
    details: Mapping[str, Any],
    notes: Sequence[str],
) -> None:
    if options.json:
        _print_json(options, system, {**details, "rows": rows})
    else:
        print(f"Modelled, not measured: microseconds for {subject}, on {system.name}.\n")
        _print_table(rows)
        print("", *notes, sep="\n")
        _print_assumed(system, is_life=options.workload == "life")
    panels: dict[str, list[Row]] = {}
    for row in rows:
        panels.setdefault(_size(row["bytes"]) if "bytes" in row else "", []).append(row)
    _draw(options, f"Modelled: {subject}, on {system.name}", panels)


def show_calibration(options: argparse.Namespace, frontier: System) -> None:
    tables = {"pingpong": calibration.pingpong_errors, "rows": calibration.life_errors}
    rows = {name: list(errors(frontier)) for name, errors in tables.items()}
    unseen = calibration.held_out(rows["rows"])
    if options.json:
        _print_json(options, frontier, {"credit": calibration.CREDIT, **rows, "held_out": unseen})
    else:
        print("Modelled beside published microseconds, on frontier.")
        for title, table in zip(("Ping-pong, one way", "Life"), rows.values(), strict=True):
            print(f"\n{title}")
            _print_table(table)
        fitted = (
            f"{key} {machine_file.written(frontier, key)}"
            for key, origin in frontier.origins.items()
            if origin.startswith("fitted")
        )
        print(_FRONTIER.format(figures="\n  ".join(fitted), credit=calibration.CREDIT, **unseen))
    panels = {
        series: [row for row in rows["rows"] if row["series"] == series]
        for series in calibration.LIFE_MICROSECONDS
    }
    _draw(options, f"Modelled Life on frontier, beside {calibration.CREDIT}", panels)
