"""The backward pass that is running, through calls that torch has but does not publish."""

from collections.abc import Callable
from typing import TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., object])


def uncompiled(function: F) -> F:
    """torch.compile would otherwise trace whatever a backward() in its function calls."""
    return cast(F, torch._disable_dynamo(function))


def is_running() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def at_end(call: Callable[[], None]) -> None:
    """In order with DDP's own last step, which it asks for after its last bucket's hook."""
    torch.autograd.Variable._execution_engine.queue_callback(call)


def after_end(call: Callable[[], None]) -> None:
    """After all that is still to be given to `at_end`, and before backward() returns."""
    at_end(lambda: at_end(call))
