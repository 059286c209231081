"""What the benchmarks share that run on the ranks of the job that they are launched in."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.cli.bench.table import Rows, print_table
from mpistream._tools.life.gpu_support import open_gpu

Measure = Callable[[ms.Comm, argparse.Namespace], Rows]

SAMPLE_SECONDS = 0.01


def add_shared_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rounds", type=parsing.positive, default=15, help="samples of each (%(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_parser(
    benchmarks: Any, name: str, summary: str, text: str, measure: Measure, ranks: int | None = None
) -> Any:
    """`text` is its help and its legend. One that takes --device also sets `gpu_legend`."""
    parser = benchmarks.add_parser(
        name, help=summary, description=text, example=f"mpiexec -n 2 mpistream bench {name}"
    )
    add_shared_flags(parser)
    parser.set_defaults(run=partial(_run, name, text, measure, ranks), device="host")
    return parser


def _run(
    name: str, text: str, measure: Measure, ranks: int | None, options: argparse.Namespace
) -> None:
    from mpistream._runtime import mpi
    from mpistream._tools.bench.timing import pin_to_core

    world = mpi.MPI.COMM_WORLD
    if ranks not in (None, world.size):
        raise ms.UsageError(
            f"this benchmark needs {ranks} ranks, not {world.size}: "
            f"run `mpiexec -n {ranks} mpistream bench {name}`"
        )
    notes: list[str] = []
    if options.device == "host":
        is_pinned = pin_to_core(world)
    else:  # not pinned, as the driver and the proxy have threads of their own
        open_gpu(options.device)
        is_pinned = False
        from mpistream._tools.bench import gpu_peers

        notes = gpu_peers.notes(world)
        text = "\n".join([options.gpu_legend(), *notes])
    rows = measure(ms.Comm(), options)
    if options.json:
        result = {
            "format": 1,
            "benchmark": name,
            "mpi": mpi.library_name(),
            "ranks": world.size,
            "device": options.device,
            "pinned": is_pinned,
            "notes": notes,
            "rows": list(rows),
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
