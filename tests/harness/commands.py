"""The parsers of the `mpistream` command, and the command lines that a text shows."""

import argparse
import re
import shlex
from unittest import mock

from mpistream._tools import cli
from mpistream._tools.parsing import Parser


def subcommands(parser):
    groups = (one for one in parser._actions if isinstance(one, argparse._SubParsersAction))
    return {name: child for group in groups for name, child in group.choices.items()}


def _with_descendants(parser):
    yield parser
    for child in subcommands(parser).values():
        yield from _with_descendants(child)


PARSERS = {parser.prog: parser for parser in _with_descendants(cli._parser())}


def command_in(line):
    """What a line of shell runs from `mpistream` on, if it runs that."""
    launcher = r"(?:\S*/)?(?:mpiexec|srun|two-hosts|shaped-nodes|sudo|MPISTREAM_\w+=)"
    found = re.match(rf"\s*(?:{launcher}[^#]*?\s)?(?:\S*/)?(mpistream [^|&;>]*)", line)
    return found and shlex.split(found[1], comments=True)


def objection_to(command):
    """What the parser says against it, if anything. It runs nothing."""
    with mock.patch.object(Parser, "error", side_effect=ValueError) as error:
        try:
            PARSERS["mpistream"].parse_args(command[1:])
        except ValueError:
            return error.call_args.args[0]
        except SystemExit as end:  # after --help or --version
            return end.code or None
    return None
