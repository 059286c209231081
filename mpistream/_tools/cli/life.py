"""mpistream life: its flags. `play` is imported late, as it starts MPI and Numba."""

import argparse
import time
from pathlib import Path
from typing import Any

from mpistream._tools import parsing
from mpistream._tools.life.game import DEVICES, DTYPES, MODES
from mpistream._tools.life.rule import Rule, parse_rule

_MOST_FRAMES = 1000


def _rule(text: str) -> Rule:
    try:
        return parse_rule(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "life",
        help="run the Game of Life over stream-triggered halos",
        description="Run the Game of Life on a torus. The result does not depend on the ranks.",
        example="mpiexec -n 2 mpistream life --size 1024x1024 --steps 1000 --seed 7",
    )
    add, option = parser.add_argument, parser.option
    add("--size", type=parsing.grid_size, help="ROWSxCOLUMNS (the file's torus, or 1024x1024)")
    option("--steps", parsing.count, 1000, "generations")
    text = "start from this RLE or .cells file, or its .gz"
    add("--pattern", type=Path, metavar="FILE", help=text)
    option("--seed", int, 0, "of the random start, without a pattern")
    add("--rule", type=_rule, help="a life-like rule such as B36/S23 (the file's, or B3/S23)")
    option("--dtype", DTYPES, "uint8", "of a cell")
    option("--device", DEVICES, "host", "where the cells live")
    text = "halos without a handshake, with one, from inside the kernel, or through plain mpi4py"
    option("--comm", MODES, "ready", text)
    add(
        "--output",
        type=parsing.file_ending(".rle", ".png", ".gif"),
        action="append",
        default=[],
        metavar="FILE",
        help="save the end as .rle or .png, or the run as .gif; may be repeated",
    )
    option("--frames", parsing.between(2, _MOST_FRAMES), 101, "the most that a GIF has")
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a bar on standard error (if that is a terminal, which mpiexec may hide)",
    )
    add("--json", action="store_true", help="print one JSON object and nothing else")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    began = time.perf_counter()
    from mpistream._tools.cli.play import play

    play(options, began)
