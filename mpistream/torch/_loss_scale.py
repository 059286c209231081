"""Follows GradScalers. Torch has no hook for that, so their methods are wrapped.

The wrappers only observe: they change no argument and no result.
"""

import weakref
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any, Protocol

import torch

from mpistream.torch import _backward


class Follower(Protocol):
    def awaits_verdict(self) -> bool: ...
    def take_verdict(self, parameters: Iterable[torch.Tensor], *, is_skipped: bool) -> None: ...


_followers: "weakref.WeakSet[Follower]" = weakref.WeakSet()
_wrappers: set[Callable[..., Any]] = set()
_scaler: Any = None  # The GradScaler of the loss whose backward pass is running.


def follow(follower: Follower) -> None:
    """Tells the follower of each optimizer step that a GradScaler takes or skips."""
    _followers.add(follower)
    kinds = [torch.amp.GradScaler]
    for kind in kinds:
        kinds += kind.__subclasses__()
        for name, wrap in (("scale", _marking), ("unscale_", _reporting), ("step", _reporting)):
            if name in vars(kind) and vars(kind)[name] not in _wrappers:
                _wrappers.add(wrapper := wrap(vars(kind)[name]))
                setattr(kind, name, wrapper)


def current() -> float | None:
    """Returns the loss scale of the running backward pass, or None if it has no GradScaler."""
    return None if _scaler is None else float(_scaler.get_scale())


def _marking(scale: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(scale)
    def wrapper(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return _mark(self, scale(self, *arguments, **keywords))

    return wrapper


@_backward.uncompiled
def _mark(scaler: Any, outputs: Any) -> Any:
    if not _followers or not scaler.is_enabled():
        return outputs
    if isinstance(outputs, torch.Tensor):
        if outputs.requires_grad:
            outputs.register_hook(partial(_begin_backward, scaler))
        return outputs
    marked = map(partial(_mark, scaler), outputs)
    return type(outputs)(marked) if isinstance(outputs, list | tuple) else marked


@_backward.uncompiled
def _begin_backward(scaler: Any, _: torch.Tensor) -> None:
    global _scaler
    _scaler = scaler
    # In a static graph's first step, the buckets come only at the end of the pass.
    _backward.after_end(_end_backward)


def _end_backward() -> None:
    global _scaler
    _scaler = None


def _reporting(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(self: Any, optimizer: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(self, optimizer, *arguments, **keywords)
        _report(self, optimizer)
        return result

    return wrapper


@_backward.uncompiled
def _report(scaler: Any, optimizer: Any) -> None:
    waiting = [follower for follower in _followers if follower.awaits_verdict()]
    if not waiting or not scaler.is_enabled():
        return
    is_skipped = any(flag.item() for flag in scaler._found_inf_per_device(optimizer).values())
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for follower in waiting:
        follower.take_verdict(parameters, is_skipped=is_skipped)
