"""Torch's own calls and an FSDP2 step, on our back end and on Gloo."""

import argparse
from functools import partial
from typing import Any

import mpistream as ms
from mpistream._base import extras
from mpistream._tools import parsing
from mpistream._tools.bench.support import job
from mpistream._tools.bench.support.collectives_gloo import process_group
from mpistream._tools.bench.support.racing import Entry, race
from mpistream._tools.bench.support.timing import repeating
from mpistream._tools.tables import Rows

_LEGEND = """\
Time of one call of torch.distributed on float32 tensors that are made for it, or of a training step
of FSDP2 on 8 square layers with 4 samples a rank. Bytes are those of the whole vector or model.
  ours  on mpistream's back end    gloo  on Gloo    alone  making the tensors, with no call"""
_SAMPLE_SECONDS = 0.05
_CALLS = ("all_reduce", "all_gather", "reduce_scatter")
_LAYERS, _BATCH, _CHECKED_STEPS = 8, 4, 2


def _collective(comm: ms.Comm, call: str, nbytes: int, group: Any) -> Entry:
    """With no group, it only makes the tensors."""
    import torch
    import torch.distributed as dist

    # Newer versions of torch have renamed these two calls.
    gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
    scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
    block = max(1, nbytes // 4 // comm.size)
    length, terms = block * comm.size, torch.arange(1.0, comm.size + 1)

    reduce = dist.all_reduce
    if group is None:
        reduce = gather = scatter = lambda *_, group: None

    def all_reduce() -> Any:
        reduce(tensor := torch.full([length], comm.rank + 1.0), group=group)
        return tensor

    def all_gather() -> Any:
        gather(tensor := torch.empty(length), torch.full([block], comm.rank + 1.0), group=group)
        return tensor

    def reduce_scatter() -> Any:
        scatter(tensor := torch.empty(block), torch.full([length], comm.rank + 1.0), group=group)
        return tensor

    step = dict(zip(_CALLS, (all_reduce, all_gather, reduce_scatter), strict=True))[call]
    if group is None:
        return Entry(repeating(step), lambda: True)
    expected = terms[:, None] if call == "all_gather" else terms.sum().view(1, 1)
    return Entry(repeating(step), lambda: bool((step().view(len(expected), -1) == expected).all()))


def _fsdp(comm: ms.Comm, width: int, group: Any) -> Entry:
    import torch
    from torch import nn
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    def network() -> Any:
        torch.manual_seed(0)
        layers = [nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(_LAYERS)]
        return nn.Sequential(*layers)

    def train(model: Any, optimizer: Any, inputs: Any) -> None:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), inputs).backward()
        optimizer.step()

    model, mesh = network(), DeviceMesh.from_group(group, "cpu")
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
    inputs = torch.randn(comm.size, _BATCH, width)
    step = partial(train, model, torch.optim.SGD(model.parameters(), lr=0.1), inputs[comm.rank])

    def weights() -> Any:
        return torch.cat([one.full_tensor().detach().flatten() for one in model.parameters()])

    def is_right() -> bool:
        """Compares its steps with those of one process on all the samples."""
        alone, before = network(), weights()
        nn.utils.vector_to_parameters(before.clone(), alone.parameters())
        for _ in range(_CHECKED_STEPS):
            step()
            train(alone, torch.optim.SGD(alone.parameters(), lr=0.1), inputs)
        expected = nn.utils.parameters_to_vector(alone.parameters()).detach()
        return bool((weights() - expected).norm() < 0.01 * (expected - before).norm())

    return Entry(repeating(step), is_right)


def _sweep(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    import torch.distributed as dist

    cases = [
        (call, nbytes, partial(_collective, comm, call, nbytes))
        for call in _CALLS
        for nbytes in options.sizes
    ]
    cases += [
        ("fsdp2", 4 * _LAYERS * width * (width + 1), partial(_fsdp, comm, width))
        for width in options.widths
    ]
    with process_group(comm):
        ours = dist.new_group(backend="mpistream")
        for call, nbytes, build in cases:
            peers = {"gloo": partial(build, dist.group.WORLD)}
            peers |= {"alone": partial(build, None)} if call in _CALLS else {}
            timings = race(
                comm, call, {"ours": build(ours)}, peers, options.rounds, _SAMPLE_SECONDS
            )
            yield {
                "call": call,
                "bytes": nbytes,
                **timings.times(["ours", "gloo", "alone"]),
                **timings.ratios("ours/gloo"),
            }


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    extras.require("torch", "this benchmark")  # This fails before the legend is printed.
    import torch

    if torch.__version__ < "2.6":
        raise ms.UsageError(f"FSDP2 runs on the host from torch 2.6, not {torch.__version__}")
    return _sweep(comm, options)


def add_parser(benchmarks: Any) -> None:
    summary = "torch.distributed and FSDP2, beside Gloo"
    parser = job.add_parser(benchmarks, "backend", summary, _LEGEND, _measure)
    parser.option("--sizes", parsing.sizes, "1K,32K,256K,1M,4M,32M", "of the vectors, in bytes")
    parser.option("--widths", parsing.sizes, "256,1024", "of FSDP2's layers")
