"""mpistream life: one game, from its start to its files and its report."""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools import files
from mpistream._tools.bench.support.timing import is_oversubscribed
from mpistream._tools.life import picture
from mpistream._tools.life.census import random_block, take_census
from mpistream._tools.life.game import DEFAULT_SIZE, Block, Life, Progress, stages
from mpistream._tools.life.gpu_support import open_gpu
from mpistream._tools.life.pattern import Pattern, read_pattern, write_pattern
from mpistream._tools.life.rule import CONWAY, Rule
from mpistream._tools.life.run import new_game, on_first_rank, pattern_block, time_generations


def _kind(path: Path) -> str:
    return path.suffix.lower()


def _check_files(options: argparse.Namespace) -> Pattern | None:
    for path in options.output:
        files.check_writable(path)
        if _kind(path) != ".rle":
            files.check_drawable(path)
    return read_pattern(options.pattern, options.size, options.rule) if options.pattern else None


@contextmanager
def _progress_bar(comm: ms.Comm, options: argparse.Namespace) -> Iterator[Progress | None]:
    is_wanted = sys.stderr.isatty() if options.progress is None else options.progress
    if comm.rank != 0 or not is_wanted:
        yield None
        return
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # tqdm's monitor thread would share the rank's core.
    with tqdm(total=options.steps, unit="gen", miniters=1, leave=False, file=sys.stderr) as bar:
        yield bar.update


def _advance(grid: ms.Grid, life: Life, options: argparse.Namespace) -> tuple[float, list[Any]]:
    """Returns the seconds that the generations took, and the frames of the GIF if there is one."""
    with _progress_bar(grid.comm, options) as progress:
        if ".gif" not in map(_kind, options.output):
            return time_generations(grid.comm, life, options.steps, progress), []
        seconds, frames = 0.0, [picture.draw(grid, life.read())]
        for stage in stages(options.steps, options.frames - 1):
            seconds += time_generations(grid.comm, life, stage, progress)
            frames.append(picture.draw(grid, life.read()))
        return seconds, frames


def _save(
    path: Path, grid: ms.Grid, block: Block, frames: Sequence[Block], rule: Rule, generation: int
) -> None:
    """Collective."""
    whole = None
    if _kind(path) == ".rle":
        local = np.zeros(grid.local_shape, np.uint8)
        local[grid.block] = block
        whole = grid.collect(local)
    elif _kind(path) == ".png":
        whole = picture.draw(grid, block)

    def write() -> None:
        with files.replacing(path) as file:
            if whole is None:
                picture.write_gif(file, frames)
            elif _kind(path) == ".png":
                picture.write_png(file, whole)
            else:
                write_pattern(file, whole, rule, generation)

    on_first_rank(grid.comm, write)


def _summary(result: dict[str, Any]) -> str:
    return (
        "{rule} on a {size[0]}x{size[1]} torus, {dims[0]}x{dims[1]} ranks, "
        "--comm {comm}, transport {transport}\n"
        "generation {generation}: population {population}, checksum {checksum}\n"
        "{seconds:.4f} s, {microseconds:.2f} us a generation; set-up {setup_seconds:.1f} s"
    ).format(**result, microseconds=1e6 * result["seconds_per_step"])


def play(options: argparse.Namespace, began: float) -> None:
    if options.device != "host":
        open_gpu(options.device)
    comm = ms.Comm()
    pattern = on_first_rank(comm, lambda: _check_files(options))
    grid = ms.Grid(comm, pattern.torus if pattern else options.size or DEFAULT_SIZE)
    rule = pattern.rule if pattern else options.rule or CONWAY
    life = new_game(grid, options.comm, options.dtype, rule, options.device)
    life.load(pattern_block(grid, pattern) if pattern else random_block(grid, options.seed))
    setup_seconds = time.perf_counter() - began

    seconds, frames = _advance(grid, life, options)
    block, generation = life.read(), options.steps + (pattern.generation if pattern else 0)
    result = {
        "format": 1,
        **take_census(grid, block)._asdict(),
        "size": grid.shape,
        "rule": str(rule),
        "steps": options.steps,
        "generation": generation,
        "dtype": options.dtype,
        "device": options.device,
        "comm": options.comm,
        "transport": life.transport,
        "ranks": comm.size,
        "dims": grid.dims,
        "oversubscribed": is_oversubscribed(comm.mpi),
        "setup_seconds": setup_seconds,
        "seconds": seconds,
        "seconds_per_step": seconds / options.steps if options.steps else 0.0,
    }
    if comm.rank == 0:  # Printing comes first, so that a full disk does not lose the result too.
        print(json.dumps(result) if options.json else _summary(result), flush=True)
    for path in options.output:
        _save(path, grid, block, frames, rule, generation)
