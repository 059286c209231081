"""The report, for a terminal."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from mpistream._base.units import format_bytes, format_seconds
from mpistream._tools.report.folder import name_ranks
from mpistream._tools.report.reading import Totals
from mpistream._tools.report.summary import PERCENTILES, heat_maps
from mpistream._tools.tables import Row, aligned

_MOST_ROWS = 16
_MOST_FAILURES = 4
_MOST_FIGURES = 8  # A heat map of more ranks than this shows shades, not numbers.
_MOST_SHADES = 32
_SHADES = " .:-=+*#%@"


def printable(text: object) -> str:
    """Escapes the control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def lines(run: Sequence[Totals], summary: Row) -> Iterator[str]:
    yield from _headline(summary)
    for section in (_ranks(summary), _operations(summary["operations"]), _heat_map(run)):
        if part := list(section):
            yield from ("", *part)
    if notes := list(_notes(summary["ranks"])):
        yield from ("", *notes)


def _table(*rows: Sequence[object]) -> list[str]:
    return aligned([[printable(cell) for cell in row] for row in rows])


def _headline(summary: Row) -> Iterator[str]:
    ranks = summary["ranks"]
    yield (
        f"{len(ranks)} rank{'s' * (len(ranks) > 1)} over {format_seconds(summary['seconds'])}; "
        f"{summary['wait_share']:.0%} of that was spent waiting."
    )
    if summary["straggler"] is None:
        yield "No rank stands out as a straggler."
    else:
        row = ranks[summary["straggler"]]
        yield (
            f"The straggler is rank {row['rank']} on {printable(row['host'])}: the others waited "
            f"{format_seconds(row['awaited_seconds'])} for it in all, and it waited "
            f"{format_seconds(row['wait_seconds'])}."
        )
    failures = defaultdict(list)
    for row in ranks:
        if row["failure"]:
            failures[row["failure"]].append(row["rank"])
    for failure, failed in list(failures.items())[:_MOST_FAILURES]:
        yield f"Failure on {name_ranks(failed)}: {printable(failure)}"
    if len(failures) > _MOST_FAILURES:
        yield f"--json has {len(failures) - _MOST_FAILURES} more failures."
    if cut_off := [row["rank"] for row in ranks if not row["has_ended"]]:
        yield f"Killed or still running, so the last seconds may be missing: {name_ranks(cut_off)}."


def _ranks(summary: Row) -> Iterator[str]:
    def interest(row: Row) -> tuple[bool, float]:
        return row["rank"] != summary["straggler"], row["wait_seconds"] - row["awaited_seconds"]

    shown = sorted(sorted(summary["ranks"], key=interest)[:_MOST_ROWS], key=lambda row: row["rank"])
    yield from _table(
        ("rank", "host", "sent", "received", "waited", "share", "awaited"),
        *(
            (
                row["rank"],
                row["host"],
                format_bytes(row["bytes_sent"]),
                format_bytes(row["bytes_received"]),
                format_seconds(row["wait_seconds"]),
                f"{row['wait_share']:.0%}",
                format_seconds(row["awaited_seconds"]),
            )
            for row in shown
        ),
    )
    if others := len(summary["ranks"]) - len(shown):
        yield f"--json has {others} more, which held the others up less."


def _operations(rows: Sequence[Row]) -> Iterator[str]:
    if not rows:
        return
    shown = sorted(rows, key=lambda row: -row["total_seconds"])[:_MOST_ROWS]
    yield from _table(
        ("start to finish", "size", "count", "p50", "p90", "p99", "p99.9", "max", "on rank"),
        *(
            (
                row["name"],
                "" if row["bytes"] is None else format_bytes(row["bytes"]),
                f"{row['count']:,}",
                *(format_seconds(row[column] / 1e6) for column in (*PERCENTILES, "max_us")),
                row["max_rank"],
            )
            for row in shown
        ),
    )
    if others := len(rows) - len(shown):
        yield f"--json has {others} more, which took less time in all."


def _heat_map(run: Sequence[Totals]) -> Iterator[str]:
    group, (sent, _) = heat_maps(run, _MOST_SHADES)
    if not sent.any():
        return
    if len(run) <= _MOST_FIGURES:
        yield from _table(
            ("sent", *(f"to {rank}" for rank in range(len(run)))),
            *(
                (f"by {rank}", *(format_bytes(size) if size else "." for size in row))
                for rank, row in enumerate(sent)
            ),
        )
        return
    cell = f", {group} x {group} ranks to a cell" if group > 1 else ""
    yield f"Sent by row to column{cell}; {_SHADES[1:]} rises to {format_bytes(sent.max())}"
    for index, row in enumerate(sent / sent.max() * (len(_SHADES) - 1)):
        yield f"{index * group:>6} |{''.join(2 * _SHADES[math.ceil(level)] for level in row)}|"


def _notes(ranks: Sequence[Row]) -> Iterator[str]:
    if size := sum(row["mpi_bytes"] for row in ranks):
        yield f"MPI's own collectives were given {format_bytes(size)}, for peers unknown."
    if any(row["is_sampled"] for row in ranks):
        unseen = sum(row["unseen_starts"] for row in ranks)
        yield f"GPU times are sampled from the host; {unseen:,} starts were too quick to be timed."
    if dropped := sum(row["dropped_spans"] for row in ranks):
        yield f"The timeline lacks the {dropped:,} earliest spans; these figures include them."
    if ranks[0]["clock_error_us"] is None:
        yield "No Comm had all the ranks, so clocks agree only as well as the hosts' calendars."
    elif error := max(row["clock_error_us"] for row in ranks):
        yield f"Clocks were aligned to within {format_seconds(error / 1e6)}."
