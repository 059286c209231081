"""The common flags, set-up and output of a benchmark that the user launches with mpiexec."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import gpu_peers, racing
from mpistream._tools.bench.support.timing import pin_to_core
from mpistream._tools.life.gpu_support import open_gpu
from mpistream._tools.tables import Row, Rows, print_table

Measure = Callable[[ms.Comm, argparse.Namespace], Rows]


def add_shared_flags(parser: parsing.Parser) -> None:
    parser.option("--rounds", parsing.positive, 15, "samples of each")
    parser.add_json_flag()


def add_parser(
    benchmarks: Any, name: str, summary: str, text: str, measure: Measure, ranks: int | None = None
) -> parsing.Parser:
    """Adds a benchmark whose table has the rows that `measure` yields on every rank.

    `text` is both its help and the table's legend. A benchmark that adds --device must also set
    the default `gpu_legend`, a function that returns the legend for a run on GPUs.
    """
    parser: parsing.Parser = benchmarks.add_parser(
        name, help=summary, description=text, example=f"mpiexec -n 2 mpistream bench {name}"
    )
    add_shared_flags(parser)
    parser.set_defaults(run=partial(_run, name, text, measure, ranks), device="host")
    return parser


def _run(
    name: str, text: str, measure: Measure, ranks: int | None, options: argparse.Namespace
) -> None:
    from mpistream._runtime import mpi

    world = mpi.MPI.COMM_WORLD
    if ranks not in (None, world.size):
        raise ms.UsageError(
            f"this benchmark needs {ranks} ranks, not {world.size}: "
            f"run `mpiexec -n {ranks} mpistream bench {name}`"
        )
    is_pinned = False
    if options.device == "host":
        is_pinned = pin_to_core(world)
    else:  # Pinning would put the driver's and the proxy's threads on the rank's core.
        open_gpu(options.device)
    comm, notes = ms.Comm(), []
    if options.device != "host":
        notes = gpu_peers.notes(comm)
        text = "\n".join([options.gpu_legend(), *notes])
    rows = map(_without_nans, measure(comm, options))
    if options.json:
        result = {
            "format": 1,
            "benchmark": name,
            "mpi": mpi.library_name(),
            "ranks": world.size,
            "device": options.device,
            "pinned": is_pinned,
            "rows": list(rows),
            "notes": notes + racing.notes,
        }
        if world.rank == 0:
            print(json.dumps(result))
        return
    if world.rank == 0:
        placement = "a core each" if is_pinned else "SHARING CORES, so the times mean little"
        placement = placement if options.device == "host" else f"on {options.device}"
        print(f"{text}\n{mpi.library_name()}, {world.size} ranks, {placement}.", end=" ")
        print(f"Medians of {options.rounds} interleaved rounds; a ratio below 1 is faster.\n")
    print_table(rows, is_printer=world.rank == 0)
    for note in racing.notes if world.rank == 0 else ():
        print(f"Note: {note}.")


def _without_nans(row: Row) -> Row:
    """NaN stands for a peer that was left out, but JSON has no such number."""
    return {name: None if value != value else value for name, value in row.items()}
