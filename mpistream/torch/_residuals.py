"""Error feedback's residuals, kept by parameter so that they outlast any layout of buckets."""

import math
from collections.abc import Iterable, Mapping, Sequence

import torch


def layout_of(parameter: torch.Tensor) -> torch.Tensor:
    """Returns the shape and strides of the gradient in a bucket. A complex number is two reals."""
    real = torch.view_as_real(parameter) if parameter.is_complex() else parameter
    return torch.empty_like(real, device="meta")


def _copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)  # A launch for each tensor would delay backward.


class Backup:
    """Earlier values of some residuals, for when the averages that followed are thrown away."""

    def __init__(self, residuals: Mapping[str, torch.Tensor]) -> None:
        self._residuals = residuals
        self._copies: dict[str, torch.Tensor] = {}  # They are kept to reuse their memory.
        self.names: set[str] = set()

    def add(self, names: Sequence[str]) -> None:
        """Copies these residuals, except those that already have a backup."""
        new = [name for name in names if name not in self.names]
        for name in new:
            if name not in self._copies:
                self._copies[name] = torch.empty_like(self._residuals[name])
        _copy([self._copies[name] for name in new], [self._residuals[name] for name in new])
        self.names.update(new)

    def restore(self, names: Iterable[str]) -> None:
        kept = self.names.intersection(names)
        _copy([self._residuals[name] for name in kept], [self._copies[name] for name in kept])

    def tensors(self) -> list[torch.Tensor]:
        return [self._copies[name] for name in self.names]


class Residuals:
    """The residuals of all parameters. Like their gradients, they are multiplied by `scale`."""

    def __init__(self, parameters: Mapping[str, torch.Tensor]) -> None:
        self._parameters = parameters
        # Views of the requests' residuals, or what was loaded for a parameter that has no request.
        self.tensors: dict[str, torch.Tensor] = {}
        self.scale: float | None = None  # None means the loss scale of the next backward pass.
        self.before_pass, self.before_step = Backup(self.tensors), Backup(self.tensors)

    def move_into(self, flat: torch.Tensor, names: Sequence[str]) -> None:
        """From now on these parameters' residuals lie in `flat`, one after the other."""
        offset = 0
        for name in names:
            layout = layout_of(self._parameters[name])
            view = flat[offset:].as_strided(layout.shape, layout.stride())
            if name in self.tensors:
                view.copy_(self.tensors[name])
            self.tensors[name] = view
            offset += layout.numel()

    def rescale(self, scale: float) -> None:
        if not 0 < scale < math.inf:  # No factor converts to or from such a scale.
            return
        tensors = [*self.tensors.values(), *self.before_step.tensors()]
        if self.scale not in (None, scale) and tensors:
            torch._foreach_mul_(tensors, scale / self.scale)
        self.scale = scale

    def replace(self, tensors: Mapping[str, torch.Tensor], scale: float | None) -> None:
        for tensor in self.tensors.values():
            tensor.zero_()
        for name, tensor in tensors.items():
            if name not in self.tensors:
                self.tensors[name] = torch.empty(tensor.shape, dtype=torch.float32, device="cpu")
            self.tensors[name].copy_(tensor)
        self.scale = scale
        self.before_pass.names.clear()
        self.before_step.names.clear()
