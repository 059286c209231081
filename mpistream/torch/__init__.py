"""A back end for torch.distributed, and a hook for DistributedDataParallel."""

from mpistream._base import extras

extras.require("torch", "mpistream.torch", ImportError)

from mpistream.torch._backend.options import GroupOptions  # noqa: E402
from mpistream.torch._hook import HookState, allreduce_hook  # noqa: E402
from mpistream.torch._process_group import init_process_group  # noqa: E402

__all__ = ["GroupOptions", "HookState", "allreduce_hook", "init_process_group"]
