"""mpistream bench"""

import importlib
import pkgutil
from typing import Any

from mpistream._tools import bench


def add_parser(commands: Any, with_benchmarks: bool) -> None:
    parser = commands.add_parser(
        "bench",
        help="time mpistream beside its baselines",
        description="Time mpistream beside its baselines, interleaved, with the results checked.",
        example="mpiexec -n 2 mpistream bench pingpong",
    )
    benchmarks = parser.add_subparsers(title="benchmarks", required=True, metavar="BENCHMARK")
    for module in pkgutil.iter_modules(bench.__path__) if with_benchmarks else ():
        if not module.ispkg:
            importlib.import_module(f"{bench.__name__}.{module.name}").add_parser(benchmarks)
