"""Training under DDP with nothing but copies, which torch can do on the GPU double."""

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from mpistream.torch import HookState, allreduce_hook

LAYERS, LENGTH = 3, 1000


class _Pass(torch.autograd.Function):
    """The weight's gradient is the output's."""

    @staticmethod
    def forward(_, inputs, weight):
        return inputs.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient.clone(), gradient.clone()


class Chain(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ParameterList(torch.zeros(LENGTH) for _ in range(LAYERS))

    def forward(self, inputs):
        for weight in self.layers:
            inputs = _Pass.apply(inputs, weight)
        return inputs


class Copying:
    """Each layer has a bucket, and a step replaces the weights by their gradients."""

    def __init__(self, comm, hook=allreduce_hook, **options):
        self.model = DistributedDataParallel(
            Chain().cuda(), bucket_cap_mb=0.001, init_sync=False, **options
        )
        self.layers = list(self.model.parameters())
        self.model.register_comm_hook(HookState(self.model, comm), hook)

    @staticmethod
    def on_gpu(value):
        return torch.full([LENGTH], float(value)).cuda()

    def backward(self, value):
        self.model.zero_grad()
        self.model(gradient := self.on_gpu(value)).backward(gradient)

    def update(self):
        for weight in self.layers:
            if weight.grad is not None:
                weight.detach().copy_(weight.grad)

    def step(self, value):
        self.backward(value)
        self.update()

    def warm_up(self):
        """DDP rebuilds its buckets in the second step."""
        for _ in range(2):
            self.step(0)
        return self

    def weights(self):
        return {value for weight in self.layers for value in weight.tolist()}
