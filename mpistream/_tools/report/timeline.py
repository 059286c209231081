"""Merges ranks' events into one trace, on one clock."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import BinaryIO

from mpistream._base.errors import UsageError
from mpistream._tools.report.reading import VERSION, Totals, read_events

MOST_SPANS = 2_000_000  # This is about 300 MB, which a browser can still load.

# Perfetto does not decode \u escapes, so other characters than ASCII are written as they are.
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def choose(
    run: Sequence[Totals], asked: Sequence[range] | None, straggler: int | None
) -> list[int]:
    """Returns the ranks asked for, or as many as fit, with the straggler and failed ones first."""
    if asked is not None:
        if (last := max(ranks[-1] for ranks in asked)) >= len(run):
            raise UsageError(f"the run has no rank {last}: its last is {len(run) - 1}")
        chosen = sorted(set[int]().union(*asked))
        if (spans := sum(run[rank].events for rank in chosen)) > MOST_SPANS:
            raise UsageError(
                f"those ranks have {spans:,} spans, and only {MOST_SPANS:,} fit: choose fewer"
            )
        return chosen
    chosen, room = [], MOST_SPANS
    for each in sorted(run, key=lambda each: (each.rank != straggler, not each.failure)):
        if (room := room - each.events) < 0:
            break
        chosen.append(each.rank)
    return sorted(chosen)


def write_timeline(file: BinaryIO, run: Sequence[Totals], ranks: Sequence[int]) -> None:
    origin = min(each.origin_ns for each in run)
    about = {"format": "mpistream timeline", "version": VERSION, "origin_ns": origin}
    file.write(f'{{"otherData":{_encode(about)},"displayTimeUnit":"ns","traceEvents":['.encode())
    # Viewers need thread ids that are unique, and differ from the process ids.
    numbers = count(len(run) + 1)
    comma = ""
    for rank in ranks:
        shift = (run[rank].origin_ns - origin) / 1e3
        threads: dict[int, int] = defaultdict(lambda: next(numbers), {0: 0})
        events = read_events(run[rank])
        for event in events:
            event["tid"] = threads[event["tid"]]
            if event["ph"] == "X":
                event["ts"] = round(event["ts"] + shift, 3)
        if events:
            file.write(f"{comma}\n{_encode(events)[1:-1]}".encode(errors="replace"))
            comma = ","
    file.write(b"\n]}\n")
