"""Strong and weak scaling of Life: a launch for each rank count and mode."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import mpistream as ms
from mpistream._tools.bench.launcher import Launcher
from mpistream._tools.life.game import MODES
from mpistream.patterns.decomposition import choose_dims

FORMAT = 1
SWEEPS = ("strong", "weak")

_COPIED = ("ranks", "comm", "dtype", "transport", "steps", "seconds_per_step", "checksum")


class Sample(NamedTuple):
    """One launch, and one row of the CSV."""

    format: int
    sweep: str
    ranks: int
    comm: str
    repeat: int
    rows: int
    columns: int
    dims: str
    dtype: str
    transport: str
    oversubscribed: int
    steps: int
    seconds_per_step: float
    checksum: str


def _torus(sweep: str, size: tuple[int, int], ranks: int) -> tuple[int, int]:
    if sweep == "strong":
        return size
    down, across = choose_dims((ranks, ranks), (1, 1), ranks, (0, 0)) or (ranks, 1)
    return size[0] * down, size[1] * across


def measure(
    launcher: Launcher,
    sizes: Mapping[str, tuple[int, int]],
    rank_counts: Sequence[int],
    steps: int,
    dtype: str,
    repeats: int,
) -> Iterator[Sample]:
    """`sizes` has the torus of the strong sweep, and a rank's block in the weak one."""
    launches = (
        (sweep, ranks, mode, repeat)
        for sweep in sizes
        for ranks in rank_counts
        for repeat in range(repeats)
        for mode in MODES  # innermost, so that the machine's drift meets all three alike
    )
    witnesses: dict[tuple[int, int], Sample] = {}
    for sweep, ranks, mode, repeat in launches:
        rows, columns = _torus(sweep, sizes[sweep], ranks)
        flags = f"--size={rows}x{columns}", f"--steps={steps}", f"--dtype={dtype}", f"--comm={mode}"
        result = launcher.life(ranks, *flags)
        sample = Sample(
            format=FORMAT,
            sweep=sweep,
            repeat=repeat,
            rows=rows,
            columns=columns,
            dims="x".join(map(str, result["dims"])),
            oversubscribed=int(result["oversubscribed"]),
            **{name: result[name] for name in _COPIED},
        )
        witness = witnesses.setdefault((rows, columns), sample)
        if sample.checksum != witness.checksum:
            sides = (
                f"{s.checksum} with --comm {s.comm} on {s.ranks} ranks" for s in (witness, sample)
            )
            raise ms.Error(f"the {rows}x{columns} torus has checksum {', but '.join(sides)}")
        yield sample


def as_csv(samples: Sequence[Sample]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([Sample._fields, *samples])
    return text.getvalue()
