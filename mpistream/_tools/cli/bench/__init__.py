"""mpistream bench: each benchmark's flags and legend. `mpistream._tools.bench` does the timing."""

from typing import Any

from mpistream._tools.cli.bench import (
    alltoallv,
    calls,
    collectives,
    compression,
    ddp,
    halo,
    interleave,
    latency,
    life,
    pingpong,
    planning,
    priority,
    scaling,
)

_BENCHMARKS = (
    pingpong,
    calls,
    latency,
    life,
    halo,
    collectives,
    alltoallv,
    planning,
    compression,
    ddp,
    priority,
    interleave,
    scaling,
)


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "bench",
        help="time mpistream beside its baselines",
        description="Time mpistream beside its baselines, interleaved, with the results checked.",
        example="mpiexec -n 2 mpistream bench pingpong",
    )
    benchmarks = parser.add_subparsers(title="benchmarks", required=True, metavar="BENCHMARK")
    for module in _BENCHMARKS:
        module.add_parser(benchmarks)
