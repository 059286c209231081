"""Finds the files of one whole run."""

import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from mpistream._base.errors import UsageError
from mpistream._tools.report.reading import Totals, read_totals

RANK_FILE = re.compile(r"rank-(0|[1-9][0-9]*)\.json")

_MOST_RANGES = 8
_CALENDARS_AGREE_NS = 5_000_000_000


def read_run(folder: Path) -> list[Totals]:
    """Returns the totals of every rank, in rank order."""
    try:
        names = sorted(filter(RANK_FILE.fullmatch, os.listdir(folder)))
    except NotADirectoryError:
        raise UsageError(f"{folder} is not a folder: give the one in MPISTREAM_TRACE") from None
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}") from None
    if not names:
        raise UsageError(
            f"{folder} has no files such as rank-0.json: run the job with MPISTREAM_TRACE={folder}"
        )
    run = sorted((read_totals(folder / name) for name in names), key=lambda each: each.rank)
    for each in run:
        if each.path.name != f"rank-{each.rank}.json":
            raise UsageError(f"{each.path} is the file of rank {each.rank}")
    _check_one_run(folder, run)
    if len(run) < run[0].ranks:
        missing = set(range(run[0].ranks)) - {each.rank for each in run}
        raise UsageError(
            f"{folder} has no file for {name_ranks(missing)} of {run[0].ranks}. A rank writes from "
            "its first Comm on; if nodes have disks of their own, copy their files into one folder"
        )
    return run


def name_ranks(ranks: Iterable[int]) -> str:
    """Returns a text such as "ranks 0-3, 7"."""
    ranges: list[list[int]] = []
    for rank in sorted(ranks):
        if ranges and ranges[-1][1] == rank - 1:
            ranges[-1][1] = rank
        else:
            ranges.append([rank, rank])
    words = [f"{first}-{last}" if first < last else str(first) for first, last in ranges]
    listing = ", ".join(words[:_MOST_RANGES]) + (", ..." if len(words) > _MOST_RANGES else "")
    return f"rank {listing}" if listing.isdigit() else f"ranks {listing}"


def _check_one_run(folder: Path, files: list[Totals]) -> None:
    runs: list[list[Totals]] = []
    for each in sorted(files, key=lambda each: each.origin_ns):
        if run := next((run for run in runs if _belong_together(run[0], each)), None):
            run.append(each)
        else:
            runs.append([each])
    if len(runs) > 1:
        listing = "; ".join(map(_describe, runs[-_MOST_RANGES:]))
        raise UsageError(
            f"{folder} mixes {len(runs)} runs: {listing}. "
            "Remove the files that are left over, and give each run a folder of its own"
        )


def _belong_together(earlier: Totals, later: Totals) -> bool:
    if (earlier.run, earlier.ranks) != (later.run, later.ranks):
        return False
    # A run that had no Comm of all its ranks has no name, but its ranks lived at the same time.
    was_over = earlier.has_ended and earlier.written_ns + _CALENDARS_AGREE_NS < later.origin_ns
    return bool(earlier.run) or not was_over


def _describe(run: list[Totals]) -> str:
    began = datetime.fromtimestamp(run[0].origin_ns / 1e9, UTC)
    ranks = name_ranks(each.rank for each in run)
    return f"{ranks} of {run[0].ranks}, from {began:%Y-%m-%d %H:%M:%S} UTC"
