"""The `mpistream` command."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence

import mpistream as ms
from mpistream._tools.cli import bench, info, life, model, report, selftest, tune
from mpistream._tools.failures import has_lost_its_reader, report_failure
from mpistream._tools.parsing import Parser


def _parser(with_benchmarks: bool = True) -> Parser:
    parser = Parser(
        prog="mpistream",
        description="Stream-triggered MPI. Run a command under mpiexec or srun, or alone.",
        example="mpiexec -n 2 mpistream life --size 1024x1024 --steps 1000",
    )
    parser.add_argument("--version", action="version", version=f"mpistream {ms.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    life.add_parser(commands)
    bench.add_parser(commands, with_benchmarks)
    for module in (tune, model, report, info, selftest):
        module.add_parser(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Importing the benchmarks would slow the start of every other command.
    options = _parser(with_benchmarks="bench" in arguments).parse_args(arguments)
    try:
        options.run(options)
    except (ms.Error, MemoryError) as error:
        return report_failure(error)
    return 0


def script() -> int:
    """Runs `main` as a whole process, so it may change process-wide settings."""
    # Numba and the like make many objects and little garbage. This saves a fifth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        status = main()
        sys.stdout.flush()
    except BrokenPipeError:
        if not has_lost_its_reader():
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Otherwise the flush at exit fails too.
        return 128 + signal.SIGPIPE
    return status
