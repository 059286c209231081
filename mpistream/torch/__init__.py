"""Averages the gradients of PyTorch's DistributedDataParallel through mpistream."""

from mpistream._base import extras

extras.require("torch", "the DDP hook", ImportError)

from mpistream.torch._hook import HookState, allreduce_hook  # noqa: E402
from mpistream.torch._process_group import init_process_group  # noqa: E402

__all__ = ["HookState", "allreduce_hook", "init_process_group"]
