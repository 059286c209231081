"""Keeps error feedback right when averages are discarded, and when the loss scale changes.

Each average carries part of the residuals. DDP discards the average of a parameter that no rank has
used, and a GradScaler discards a whole step that has an infinity. The residuals are then restored.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from mpistream.torch import _loss_scale
from mpistream.torch._ddp import Model
from mpistream.torch._residuals import Residuals


class Fates(NamedTuple):
    """What has become of a pass's averages, by the names of their parameters."""

    unused: set[str]
    skipped: set[str]
    applied: set[str]


def no_fates() -> Fates:
    return Fates(set(), set(), set())


class Feedback:
    def __init__(self, model: Model, residuals: Residuals) -> None:
        self._model, self._residuals = model, residuals
        self._is_scaled = self._may_drop = self._is_active = False
        self._fates = no_fates()
        _loss_scale.follow(self)

    def begin_pass(self, loss_scale: float | None, factor: float, *, is_active: bool) -> None:
        """The averages will be multiplied by `factor`. A rank that has joined is not active."""
        self._is_scaled, self._is_active = loss_scale is not None, is_active
        self._may_drop = self._model.may_drop_averages()
        self._fates = no_fates()
        self._residuals.before_pass.names.clear()
        if not self._is_scaled:
            self._residuals.before_step.names.clear()
        scale = 1.0 if loss_scale is None else loss_scale
        if self._residuals.scale is None:
            self._residuals.rescale(scale)
        self._residuals.rescale(scale / factor)

    def before_sending(self, names: Sequence[str]) -> None:
        if self._may_drop:
            self._residuals.before_pass.add(names)
        if self._is_scaled:
            self._residuals.before_step.add(names)  # One step may take several passes.

    def end_pass(self) -> None:
        if self._may_drop and self._is_active:
            self._settle(no_fates()._replace(unused=self._model.dropped_averages()))

    def awaits_verdict(self) -> bool:
        return self._is_active and bool(self._residuals.before_step.names)

    def take_verdict(self, parameters: Iterable[torch.Tensor], *, is_skipped: bool) -> None:
        known = self._model.names
        names = {known[id(parameter)] for parameter in parameters if id(parameter) in known}
        self._settle(Fates(set(), names, set()) if is_skipped else Fates(set(), set(), names))

    def take_news(self) -> Fates:
        """Returns and clears the last pass's fates, for the joined ranks that did not see them."""
        fates, self._fates = self._fates, no_fates()
        return fates

    def hear(self, fates: Fates) -> None:
        if not self._is_active:
            self._settle(fates)
            self._fates = no_fates()

    def _settle(self, fates: Fates) -> None:
        self._residuals.before_pass.restore(fates.unused)
        self._residuals.before_step.restore(fates.skipped)
        self._residuals.before_step.names -= fates.skipped | fates.applied
        for known, new in zip(self._fates, fates, strict=True):
            known.update(new)
