"""Remembers recent plans, for a program that makes the same collective anew on every step."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from mpistream._arrays.libraries.numpy import LIBRARY as NUMPY
from mpistream._base.native import ffi
from mpistream._requests.binding import Binding, Plan

_MOST = 16
_SCALARS = (str, int, type(None))


def _without_owners(binding: Binding) -> Binding:
    """Returns a copy for other arrays at the same addresses, which keeps no array alive."""
    bare = copy.copy(binding)
    bare.buffers = [buffer._replace(owner=None) for buffer in binding.buffers]
    return bare


class Repeats:
    def __init__(self) -> None:
        self._plans: dict[tuple[Any, ...], Plan | None] = {}  # None if it has been seen once

    def plan(self, plan: Callable[..., Plan], context: Any, arguments: tuple[Any, ...]) -> Plan:
        """Returns `plan(context, *arguments)`, for a request that is made at once."""
        parts: list[Any] = [plan]
        owners = []
        for one in arguments:
            if type(one) is np.ndarray and one.flags.carray and one.dtype.kind in "iufc":
                adapted = NUMPY.adapt(one, "", True)
                if adapted.has_moved:
                    return plan(context, *arguments)
                parts += ffi.cast("char*", ffi.from_buffer(one)), one.shape, one.dtype
                owners.append(adapted)
            elif type(one) in _SCALARS:
                parts.append(one)
            else:
                return plan(context, *arguments)
        if known := self._plans.get(key := tuple(parts)):
            known[0].owners = owners
            return known
        binding, statement = plan(context, *arguments)
        if binding.may_repeat and not any(buffer.is_private for buffer in binding.buffers):
            if len(self._plans) == _MOST:
                self._plans.clear()
            self._plans[key] = (_without_owners(binding), statement) if key in self._plans else None
        return binding, statement
