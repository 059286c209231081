"""Converts the hook's state to and from the dictionary of a checkpoint."""

import math
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch

from mpistream._base.errors import UsageError
from mpistream.torch._residuals import layout_of

_FORMAT = 2

Tensors = Mapping[str, torch.Tensor]


class Saved(NamedTuple):
    residuals: Tensors
    scale: float | None  # None means the loss scale of the next backward pass.


def _owner(rank: int, size: int) -> str:
    return f"rank {rank} of {size}"


def _as_floats(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", torch.float32)


def _checksum(residuals: Tensors) -> int:
    total = 0
    for name in sorted(residuals):
        total = zlib.crc32(_as_floats(residuals[name]).reshape(-1).contiguous().numpy(), total)
    return total


def encode(saved: Saved, rank: int, size: int) -> dict[str, Any]:
    residuals = {name: tensor.to("cpu", copy=True) for name, tensor in saved.residuals.items()}
    return {
        "format": _FORMAT,
        "owner": _owner(rank, size),
        "residuals": residuals,
        "scale": saved.scale,
        "checksum": _checksum(residuals),
    }


def decode(given: object, parameters: Tensors, rank: int, size: int) -> Saved:
    """`given` is this rank's state, or those of all the ranks of a job of any size."""
    if isinstance(given, Iterable) and not isinstance(given, Mapping | str | bytes | torch.Tensor):
        return _share_of(given, parameters, rank, size)
    saved, owner = _checked(given, parameters)
    if saved.residuals and owner != _owner(rank, size):
        raise UsageError(
            f"the residuals are those of {owner}, but this is {_owner(rank, size)}; each rank must "
            "save and load its own, or on another number of ranks load a list of them all"
        )
    return saved


def _share_of(states: Iterable[object], parameters: Tensors, rank: int, size: int) -> Saved:
    """Returns this rank's own state if the job's size is unchanged, and otherwise the mean.

    Later averages must make up for the mean of the old residuals, so each new rank takes it.
    """
    total: dict[str, torch.Tensor] = {}
    scale, own, owners = None, None, []
    # The states are read one at a time, so a generator need not hold them all.
    for state in states:
        saved, owner = _checked(state, parameters)
        owners.append(owner)
        own = saved if owner == _owner(rank, size) else own
        scale = scale or saved.scale
        for name, residual in saved.residuals.items():
            factor = scale / saved.scale if scale and saved.scale else 1
            total[name] = total.get(name, 0) + factor * residual
    if not owners or set(owners) != {_owner(each, len(owners)) for each in range(len(owners))}:
        raise UsageError(
            "a list must have the state of each rank of one job once, but this has those of "
            + (", ".join(owners[:8]) + ", ..." * (len(owners) > 8) or "none")
        )
    return own or Saved({name: tensor / len(owners) for name, tensor in total.items()}, scale)


def _holds_reals(value: Any) -> bool:
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_dense and value.is_floating_point() and not value.is_meta


def _checked(state: object, parameters: Tensors) -> tuple[Saved, str]:
    if not isinstance(state, Mapping) or "format" not in state:
        raise UsageError("load_state_dict takes what a HookState's state_dict() returned")
    if state["format"] not in range(1, _FORMAT + 1):
        raise UsageError(
            f"the state has format {state['format']!r}, but this mpistream reads 1 to {_FORMAT}"
        )
    residuals = state.get("residuals")
    if not isinstance(residuals, Mapping):
        raise UsageError("the state has no dictionary of residuals")
    for name, residual in residuals.items():
        if name not in parameters:
            raise UsageError(f"the state has a residual for {name!r}, which the model lacks")
        shape = layout_of(parameters[name]).shape
        if not _holds_reals(residual) or residual.shape != shape:
            raise UsageError(f"the residual of {name} must be floats of shape {list(shape)}")
    floats = {name: _as_floats(residual) for name, residual in residuals.items()}
    return Saved(floats, _scale_of(state, floats)), str(state.get("owner"))


def _scale_of(state: Mapping[str, Any], residuals: Tensors) -> float | None:
    """Returns None for format 1, which has no scale, and if the user has rescaled the residuals."""
    if state["format"] == 1 or state.get("checksum") != _checksum(residuals):
        return None
    scale = state.get("scale")
    if scale is not None and not (isinstance(scale, float | int) and 0 < scale < math.inf):
        raise UsageError(f"the state's scale must be a positive number or None, not {scale!r}")
    return scale
