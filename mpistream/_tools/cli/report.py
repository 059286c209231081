"""mpistream report"""

import argparse
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import mpistream as ms
from mpistream._tools import files, parsing
from mpistream._tools.report import summary, text, timeline
from mpistream._tools.report.folder import RANK_FILE, name_ranks, read_run

_DESCRIPTION = """\
Sum up a job that ran with MPISTREAM_TRACE=FOLDER: its traffic, its tail latencies, the time spent
waiting, and the straggler. Merge its ranks into one timeline, which opens in Perfetto, and draw
heat maps of who sent to whom and who waited for whom. Run it alone: it needs no MPI."""


def _rank_ranges(value: str) -> list[range]:
    ranges = []
    for item in value.split(","):
        ends = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", item)
        ranges.append(range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0))
        if not ranges[-1]:
            raise argparse.ArgumentTypeError(f"{item!r} is not a rank, or a range such as 0-7")
    return ranges


def _check_output(path: Path, flag: str) -> None:
    try:
        if RANK_FILE.fullmatch(os.path.basename(os.path.realpath(path))):
            raise ms.UsageError(f"{path} is the name of a rank's own file")
        files.check_writable(path)
    except ms.UsageError as error:
        raise ms.UsageError(f"{error}; choose another with {flag}") from None


def _report(options: argparse.Namespace) -> None:
    run = read_run(options.folder)
    merged = options.timeline or options.folder / "timeline.json"
    plot, plot_line = options.plot or options.folder / "traffic.png", ""
    _check_output(merged, "--timeline")
    try:
        files.check_drawable(plot)
    except ms.UsageError as error:
        if options.plot:
            raise
        plot, plot_line = None, f"none, as {error}"
    else:
        _check_output(plot, "--plot")

    figures = summary.summarise(run)
    ranks = timeline.choose(run, options.ranks, figures["straggler"])
    with files.replacing(merged) as file:
        timeline.write_timeline(file, run, ranks)
    if plot:
        from mpistream._tools.report.plot import write_plot

        write_plot(plot, run)

    if options.json:
        outputs = {"timeline": str(merged), "timeline_ranks": ranks, "plot": plot and str(plot)}
        print(json.dumps({"format": 1, **figures, "traffic": list(summary.pairs(run)), **outputs}))
        return
    part = f", with {name_ranks(ranks)} (see --ranks)" if len(ranks) < len(run) else ""
    _say(
        *text.lines(run, figures),
        "",
        text.printable(f"Timeline for ui.perfetto.dev: {merged}{part}"),
        text.printable(f"Heat maps: {plot or plot_line}"),
    )


def _say(*lines: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding))


def _run(options: argparse.Namespace) -> None:
    try:
        _report(options)
    except ms.UsageError as error:
        raise ms.UsageError(text.printable(error)) from None


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "report",
        help="sum up and merge the files of MPISTREAM_TRACE",
        description=_DESCRIPTION,
        example="MPISTREAM_TRACE=trace mpiexec -n 2 mpistream life\nmpistream report trace",
        needs_mpi=False,
    )
    parser.run_alone(_run)
    flag = parser.add_argument
    flag("folder", type=Path, metavar="FOLDER", help="what MPISTREAM_TRACE was set to")
    flag(
        "--timeline",
        type=parsing.file_ending(".json"),
        metavar="FILE",
        help="the merged trace (FOLDER/timeline.json)",
    )
    flag("--ranks", type=_rank_ranges, help="those of the timeline, as in 0-7,42 (all that fit)")
    flag(
        "--plot",
        type=parsing.plot_file,
        metavar="FILE",
        help="the heat maps, as PNG, SVG or PDF (FOLDER/traffic.png)",
    )
    parser.add_json_flag()
