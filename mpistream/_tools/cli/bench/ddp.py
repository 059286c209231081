"""mpistream bench ddp"""

import argparse
from typing import Any

import mpistream as ms
from mpistream._base import extras
from mpistream._tools import parsing
from mpistream._tools.cli.bench import job
from mpistream._tools.cli.bench.table import Rows

_SAMPLE_SECONDS = 0.05
_DESCRIPTION = """\
Time of a training step of PyTorch's DDP: 8 square layers of float32, and 16 samples a rank.
  step  with mpistream's hook    gloo  with DDP's own all-reduce    alone  without DDP"""


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    extras.require("torch", "this benchmark")
    from mpistream._tools.bench import ddp

    return ddp.measure(
        comm, options.widths, options.rounds, _SAMPLE_SECONDS, compresses=options.compressed
    )


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "ddp", "a training step of PyTorch", _DESCRIPTION, _measure)
    parser.add_argument(
        "--widths", type=parsing.sizes, default="64,1024", help="of the layers (%(default)s)"
    )
    parser.add_argument(
        "--compressed", action="store_true", help="add each compressor; Gloo stays uncompressed"
    )
