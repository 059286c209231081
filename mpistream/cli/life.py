"""mpistream life"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import mpistream as ms
from mpistream.cli import parsing


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "life",
        help="run the Game of Life over stream-triggered halos",
        description="Run the Game of Life on a torus. The result does not depend on the ranks.",
        example="mpiexec -n 2 mpistream life --size 1024x1024 --steps 1000 --seed 7",
    )
    add = parser.add_argument
    add("--size", type=parsing.grid_size, default="1024x1024", help="ROWSxCOLUMNS (%(default)s)")
    add("--steps", type=parsing.count, default=1000, help="generations (%(default)s)")
    add("--pattern", type=Path, metavar="FILE.rle", help="start from this pattern, centred")
    add("--seed", type=int, default=0, help="of the random start, without a pattern (%(default)s)")
    add("--dtype", choices=["uint8", "float64"], default="uint8", help="of a cell (%(default)s)")
    add(
        "--comm",
        choices=["ready", "standard", "mpi"],
        default="ready",
        help="halos without a handshake, with one, or through plain mpi4py (%(default)s)",
    )
    add("--json", action="store_true", help="print one JSON object and nothing else")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    began = time.perf_counter()
    from mpistream.life.census import take_census
    from mpistream.life.run import new_game, share_pattern, time_generations

    comm = ms.Comm()
    grid = ms.Grid(comm, options.size)
    start = share_pattern(comm, options.pattern, options.size) if options.pattern else options.seed
    life = new_game(grid, options.comm, options.dtype, start)
    setup_seconds = time.perf_counter() - began
    seconds = time_generations(comm, life, options.steps)
    census = take_census(grid, life.cells[grid.block])
    if comm.rank != 0:
        return

    per_step = seconds / options.steps if options.steps else 0.0
    if options.json:
        result = {
            "format": 1,
            "population": census.population,
            "checksum": census.checksum,
            "size": grid.shape,
            "steps": options.steps,
            "dtype": options.dtype,
            "comm": options.comm,
            "transport": life.transport,
            "ranks": comm.size,
            "dims": grid.dims,
            "setup_seconds": setup_seconds,
            "seconds": seconds,
            "seconds_per_step": per_step,
        }
        print(json.dumps(result))
        return
    print(
        f"Life on a {grid.shape[0]}x{grid.shape[1]} torus, {grid.dims[0]}x{grid.dims[1]} ranks, "
        f"--comm {options.comm}, transport {life.transport}\n"
        f"generation {options.steps}: population {census.population}, checksum {census.checksum}\n"
        f"{seconds:.4f} s, {1e6 * per_step:.2f} us a generation; set-up {setup_seconds:.1f} s"
    )
