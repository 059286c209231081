"""A training step of DistributedDataParallel, with our hook and with its own Gloo all-reduce."""

import argparse
import zlib
from collections.abc import Sequence
from typing import Any

import mpistream as ms
from mpistream._base import extras
from mpistream._tools import parsing
from mpistream._tools.bench.compression import COMPRESSORS
from mpistream._tools.bench.support import job
from mpistream._tools.bench.support.collectives_gloo import process_group
from mpistream._tools.bench.support.timing import interleave_evenly, require
from mpistream._tools.tables import Rows

_LEGEND = """\
Time of a training step of PyTorch's DDP: 8 square layers of float32, and 16 samples a rank.
  step  with mpistream's hook    gloo  with DDP's own all-reduce    alone  without DDP"""
_SAMPLE_SECONDS = 0.05
_LAYERS, _BATCH = 8, 16
_CHECKED_STEPS = 4  # DDP rebuilds its buckets in the second step.


class _Training:
    def __init__(self, width: int, rank: int, *, is_distributed: bool = True) -> None:
        import torch
        from torch import nn

        torch.manual_seed(0)
        layers = [nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(_LAYERS)]
        self.model = nn.Sequential(*layers)
        if is_distributed:
            self.model = nn.parallel.DistributedDataParallel(self.model)
        self._optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)
        torch.manual_seed(1 + rank)
        self._inputs, self._targets = torch.randn(2, _BATCH, width)
        self._loss, self._flatten = nn.functional.mse_loss, nn.utils.parameters_to_vector
        self._first_weights = self._weights()

    def run(self, steps: int) -> None:
        for _ in range(steps):
            self._optimizer.zero_grad()
            self._loss(self.model(self._inputs), self._targets).backward()
            self._optimizer.step()

    def progress(self) -> Any:
        """Returns how far each weight has moved."""
        return self._weights() - self._first_weights

    def _weights(self) -> Any:
        return self._flatten(self.model.parameters()).detach()


def _follows(progress: Any, gloos: Any, *, is_compressed: bool) -> bool:
    """Compression changes the updates, so then only their direction must agree with Gloo's."""
    if is_compressed:
        return bool(progress @ gloos > 0)
    return bool((progress - gloos).norm() < 1e-3 * gloos.norm())


def _rows(comm: ms.Comm, width: int, names: Sequence[str], rounds: int) -> Rows:
    from mpistream.torch import HookState, allreduce_hook

    gloo, alone = _Training(width, comm.rank), _Training(width, comm.rank, is_distributed=False)
    gloo.run(_CHECKED_STEPS)
    expected = gloo.progress()
    ours = {name: _Training(width, comm.rank) for name in names}
    for name, one in ours.items():
        one.model.register_comm_hook(HookState(one.model, comm, COMPRESSORS[name]), allreduce_hook)
        one.run(_CHECKED_STEPS)
        is_right = _follows(one.progress(), expected, is_compressed=COMPRESSORS[name] is not None)
        require(comm.mpi, is_right, f"{name} training")

    runs = {name: one.run for name, one in (ours | {"gloo": gloo, "alone": alone}).items()}
    timings = interleave_evenly(comm.mpi, runs, rounds, _SAMPLE_SECONDS)
    for name, one in ours.items():
        checksums = comm.mpi.allgather(zlib.crc32(one.progress().numpy()))
        require(comm.mpi, len(set(checksums)) == 1, f"{name} training")
        yield {
            "compressor": name,
            "bytes": expected.nbytes,
            "step_ms": timings.microseconds(name) / 1e3,
            "gloo_ms": timings.microseconds("gloo") / 1e3,
            "alone_ms": timings.microseconds("alone") / 1e3,
            "step/gloo": timings.ratio(name, "gloo"),
        }


def _sweep(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    names = list(COMPRESSORS) if options.compressed else ["plain"]
    with process_group(comm):
        for width in options.widths:
            yield from _rows(comm, width, names, options.rounds)


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    extras.require("torch", "this benchmark")  # This fails before the legend is printed.
    return _sweep(comm, options)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "ddp", "a training step of PyTorch", _LEGEND, _measure)
    parser.option("--widths", parsing.sizes, "64,1024", "of the layers")
    parser.add_argument(
        "--compressed", action="store_true", help="add each compressor; Gloo stays uncompressed"
    )
