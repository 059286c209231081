"""The argument parser, and the types of its values."""

import argparse
import os
import re
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from mpistream import UsageError
from mpistream._tools.failures import is_first_rank
from mpistream._tools.tuning.timings import one_of
from mpistream._tuning.model_file import COLLECTIVES

_RANK_VARIABLES = ("PMIX_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID")
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def is_launched_first() -> bool:
    """Tells from the launcher's variables, without starting MPI, whether this is rank 0."""
    return next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0") == "0"


class Parser(argparse.ArgumentParser):
    def __init__(self, *, example: str, needs_mpi: bool = True, **options: Any) -> None:
        self._needs_mpi = needs_mpi
        super().__init__(
            epilog="example:\n" + textwrap.indent(example, "  "),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # Otherwise a new flag could break a user's script.
            **options,
        )

    def option(self, flag: str, kind: Any, default: object, text: str, **more: Any) -> None:
        """Adds a flag whose help shows its default. `kind` is a parser, or a tuple of choices."""
        more["choices" if isinstance(kind, tuple) else "type"] = kind
        self.add_argument(flag, default=default, help=f"{text} (%(default)s)", **more)

    def add_json_flag(self) -> None:
        self.add_argument("--json", action="store_true", help="print one JSON object")

    def run_alone(self, command: Callable[[argparse.Namespace], None]) -> None:
        """Sets a command that needs no MPI. Under a launcher, only rank 0 runs it."""

        def run(options: argparse.Namespace) -> None:
            try:
                if is_launched_first():
                    command(options)
            except (UsageError, MemoryError) as error:
                self.error(str(error))

        self.set_defaults(run=run)

    def _print_message(self, message: str, file: Any = None) -> None:
        """Prints the help and the version on rank 0 only."""
        if is_launched_first() or file is sys.stderr:
            super()._print_message(message, file)

    def parse_known_args(self, *arguments: Any, **options: Any) -> Any:
        known, others = super().parse_known_args(*arguments, **options)
        if others and not self._needs_mpi:  # The outermost parser would start MPI to report them.
            self.error(f"unrecognized arguments: {' '.join(others)}")
        return known, others

    def error(self, message: str) -> NoReturn:
        text = f"{self.prog}: error: {message}\n"
        if self._needs_mpi:
            self.exit(2, text if is_first_rank() else None)
        # The other ranks exit with 0, or the launcher could end the job before rank 0 has printed.
        if not is_launched_first():
            self.exit()
        self.exit(2, text)


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 10^18")
    return int(text)


def positive(text: str) -> int:
    if count(text) == 0:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def between(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= count(text) <= most:
            raise argparse.ArgumentTypeError(f"it must be from {least} to {most}")
        return int(text)

    return number


def rank_counts(text: str) -> list[int]:
    return sorted({positive(item) for item in text.split(",")})


def collectives(text: str) -> list[str]:
    try:
        return [one_of(COLLECTIVES, item) for item in text.split(",")]
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def grid_size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[xX\u00d7]\s*([0-9]{1,9})\s*)?", text)
    if not sides or int(sides[1]) == 0 or int(sides[2] or 1) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 1024x1024")
    return int(sides[1]), int(sides[2] or sides[1])


def file_ending(*suffixes: str) -> Callable[[str], Path]:
    def path(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"{text!r} must end in one of {', '.join(suffixes)}")
        return Path(text)

    return path


plot_file = file_ending(".png", ".svg", ".pdf")


def sizes(text: str) -> list[int]:
    """Parses a list such as 8,16K,1M."""
    values = []
    for item in text.split(","):
        size = re.fullmatch(r"([0-9]{1,12})\s*(?:([kmg])i?)?b?", item.strip().lower())
        if not size or int(size[1]) == 0:
            raise argparse.ArgumentTypeError(f"{item!r} is not a size such as 8, 16K or 1M")
        values.append(int(size[1]) * _UNITS[size[2] or ""])
    return values
