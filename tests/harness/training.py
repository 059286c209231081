"""A small classifier to train under DDP. Only ranks import this, as torch takes seconds to load."""

import contextlib

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from mpistream.torch import HookState, allreduce_hook

FEATURES, WIDTH, CLASSES = 16, 48, 4
SMALL_BUCKETS = 0.001  # MiB: one for each layer


class Classifier(nn.Module):
    """Its layers are declared out of order, so that DDP's second layout shuffles the first."""

    def __init__(self, last_dtype=torch.float32):
        super().__init__()
        self.middle = nn.Linear(WIDTH, WIDTH)
        self.last = nn.Linear(WIDTH, CLASSES, dtype=last_dtype)
        self.first = nn.Linear(FEATURES, WIDTH)

    def forward(self, inputs, skips_middle=False):
        hidden = self.first(inputs).tanh()
        hidden = hidden if skips_middle else self.middle(hidden).tanh()
        return self.last(hidden.to(self.last.weight.dtype)).float()


def layers_in_order():
    """DDP's first layout then follows backward."""
    return nn.Sequential(
        nn.Linear(FEATURES, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, CLASSES)
    )


class Oddities(nn.Module):
    """Parameters that are tied, frozen, empty, complex or transposed, and a norm's buffers."""

    def __init__(self):
        super().__init__()
        self.frozen, self.one, self.twin = (nn.Linear(FEATURES, FEATURES) for _ in range(3))
        self.frozen.requires_grad_(False)
        self.twin.weight = self.one.weight
        self.norm = nn.BatchNorm1d(FEATURES)
        self.empty = nn.Parameter(torch.zeros(0, dtype=torch.float64))
        self.complex = nn.Parameter(torch.randn(CLASSES, FEATURES, dtype=torch.complex64).T)

    def forward(self, inputs):
        hidden = self.norm(self.twin(self.one(self.frozen(inputs)).tanh()))
        return (hidden.cfloat() @ self.complex).abs() + self.empty.sum()


def batch(seed, size=32, device="cpu"):
    """Each point's class is the largest of its first features."""
    inputs = torch.randn(size, FEATURES, generator=torch.Generator().manual_seed(seed))
    return inputs.to(device), inputs[:, :CLASSES].argmax(1).to(device)


class Training:
    """With no `comm` it uses DDP's own all-reduce. The options are DDP's."""

    def __init__(
        self,
        comm=None,
        make=Classifier,
        hook=allreduce_hook,
        compressor=None,
        device="cpu",
        **options,
    ):
        torch.manual_seed(0)
        self.device, options = device, {"bucket_cap_mb": SMALL_BUCKETS} | options
        self.model = DistributedDataParallel(make().to(device), **options)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.3)
        self.batches = 0
        if comm is not None:
            self.state = HookState(self.model, comm, compressor)
            self.model.register_comm_hook(self.state, hook)

    def loss(self, **arguments):
        """On this rank's next batch."""
        self.batches += 1
        inputs, classes = batch(
            100 * self.batches + torch.distributed.get_rank(), device=self.device
        )
        return nn.functional.cross_entropy(self.model(inputs, **arguments), classes)

    def run(self, steps, accumulated=1, **arguments):
        for _ in range(steps):
            for left in reversed(range(accumulated)):
                with self.model.no_sync() if left else contextlib.nullcontext():
                    self.loss(**arguments).backward()
            self.optimizer.step()
            self.optimizer.zero_grad(set_to_none=False)
        return self

    def run_scaled(self, scaler, steps):
        for _ in range(steps):
            self.optimizer.zero_grad()
            scaler.scale(self.loss()).backward()
            scaler.step(self.optimizer)
            scaler.update()
        return self

    def held_out_loss(self):
        inputs, classes = batch(0, size=2000, device=self.device)
        return nn.functional.cross_entropy(self.model.module(inputs), classes).item()

    def weights(self):
        return self.model.module.state_dict()
