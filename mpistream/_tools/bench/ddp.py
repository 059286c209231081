"""A training step of DistributedDataParallel, with our hook and with its own Gloo all-reduce."""

import zlib
from collections.abc import Iterator, Sequence

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import mpistream as ms
from mpistream._tools.bench.collectives_gloo import process_group
from mpistream._tools.bench.compression import COMPRESSORS
from mpistream._tools.bench.timing import interleave_evenly, require
from mpistream.torch import HookState, allreduce_hook

LAYERS, BATCH = 8, 16
_CHECKED_STEPS = 4  # DDP rebuilds its buckets in the second


class _Training:
    def __init__(self, width: int, rank: int, *, is_distributed: bool = True) -> None:
        torch.manual_seed(0)
        layers = [nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(LAYERS)]
        self.model = nn.Sequential(*layers)
        if is_distributed:
            self.model = DistributedDataParallel(self.model)
        self._optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)
        torch.manual_seed(1 + rank)
        self._inputs, self._targets = torch.randn(2, BATCH, width)
        self._first_weights = self._weights()

    def run(self, steps: int) -> None:
        for _ in range(steps):
            self._optimizer.zero_grad()
            nn.functional.mse_loss(self.model(self._inputs), self._targets).backward()
            self._optimizer.step()

    def progress(self) -> torch.Tensor:
        """How far each weight has moved."""
        return self._weights() - self._first_weights

    def _weights(self) -> torch.Tensor:
        return nn.utils.parameters_to_vector(self.model.parameters()).detach()


def _is_alike_on_all_ranks(comm: ms.Comm, progress: torch.Tensor) -> bool:
    """Collective."""
    return len(set(comm.mpi.allgather(zlib.crc32(progress.numpy())))) == 1


def _follows(progress: torch.Tensor, gloos: torch.Tensor, *, is_compressed: bool) -> bool:
    """A compressed run takes another path, but one that leads the same way."""
    if is_compressed:
        return bool(progress @ gloos > 0)
    return bool((progress - gloos).norm() < 1e-3 * gloos.norm())


def _measure(
    comm: ms.Comm, width: int, names: Sequence[str], rounds: int, seconds: float
) -> Iterator[dict[str, float | str]]:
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
    timings = interleave_evenly(comm.mpi, runs, rounds, seconds)
    for name, one in ours.items():
        require(comm.mpi, _is_alike_on_all_ranks(comm, one.progress()), f"{name} training")
        yield {
            "compressor": name,
            "bytes": expected.nbytes,
            "step_ms": timings.microseconds(name) / 1e3,
            "gloo_ms": timings.microseconds("gloo") / 1e3,
            "alone_ms": timings.microseconds("alone") / 1e3,
            "step/gloo": timings.ratio(name, "gloo"),
        }


def measure(
    comm: ms.Comm, widths: Sequence[int], rounds: int, seconds: float, *, compresses: bool
) -> Iterator[dict[str, float | str]]:
    names = list(COMPRESSORS) if compresses else ["plain"]
    with process_group(comm):
        for width in widths:
            yield from _measure(comm, width, names, rounds, seconds)
