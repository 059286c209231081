"""The ping-pong's kernel. It calls memcpy, so that it costs the same as the C baselines' copy."""

from typing import Any

import numba
from numba.core import cgutils, types
from numba.extending import intrinsic


@intrinsic
def _memcpy(_: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        to, origin = (builder.inttoptr(address, cgutils.voidptr_t) for address in values[:2])
        cgutils.raw_memcpy(builder, to, origin, values[2], 1)
        return context.get_dummy_value()

    return types.none(types.uintp, types.uintp, types.intp), generate


@numba.njit
def echo(outgoing: Any, incoming: Any) -> None:
    _memcpy(outgoing.ctypes.data, incoming.ctypes.data, incoming.size)
