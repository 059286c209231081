"""Access to the running backward pass, through private calls of torch."""

from collections.abc import Callable
from typing import TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., object])


def uncompiled(function: F) -> F:
    """Hides a function from torch.compile, which traces whatever a compiled backward() calls."""
    return cast(F, torch._disable_dynamo(function))


def is_running() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def at_end(call: Callable[[], None]) -> None:
    """Queues a call for the end of the pass. DDP queues its own after the last bucket's hook."""
    torch.autograd.Variable._execution_engine.queue_callback(call)


def after_end(call: Callable[[], None]) -> None:
    """Runs a call after those of `at_end`, even later ones, but before backward() returns."""
    at_end(lambda: at_end(call))
