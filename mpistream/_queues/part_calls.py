"""Makes the calls of <mpistream/device.h> from Python, and from Numba on the CPU and on CUDA.

A host handle points to the three functions. So compiled code needs no symbol, and can be cached.
"""

import ctypes
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import extending, types

from mpistream import _fastpath
from mpistream._base.arguments import integer
from mpistream._base.errors import UsageError

READY, ARRIVED, WAIT = range(3)  # in mpistream_host_calls
_NAMES = "pready", "parrived", "pwait"
_NOT_ON_HOST = "a kernel on the host needs the handle of a partitioned request with host arrays"
_Function = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint64, ctypes.c_int64)

# Numba's device functions return a status, and write their result through their first argument.
_WRAPPER = """
extern "C" __device__ int mpistream_{0}(bool* result, mpistream_handle handle, long long part) {{
  *result = mpistream_private::{1}(handle, part);
  return 0;
}}
"""


def call(which: int, handle: int, part: int) -> bool:
    if (handle := integer("handle", handle)) <= 0 or handle % 2:
        raise UsageError(_NOT_ON_HOST)
    function = (_Function * len(_NAMES)).from_address(handle)[which]
    return bool(function(handle, integer("part", part, -(2**63), 2**63 - 1)))


@extending.intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, which: Any, handle: Any, part: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        which, handle, part = values
        function = ir.FunctionType(ir.IntType(8), [handle.type, part.type]).as_pointer()
        entry = builder.gep(builder.inttoptr(handle, function.as_pointer()), [which])
        return builder.trunc(builder.call(builder.load(entry), [handle, part]), ir.IntType(1))

    return types.boolean(types.int64, types.int64, types.int64), generate


def _on_host(which: int) -> Callable[..., bool]:
    @extending.register_jitable  # type: ignore[untyped-decorator]
    def checked(handle: int, part: int) -> bool:
        if handle <= 0 or handle & 1:
            raise UsageError(_NOT_ON_HOST)
        return _call(which, handle, part)  # type: ignore[no-any-return]

    return checked  # type: ignore[no-any-return]


def _declare_for_cuda() -> list[Callable[..., bool]]:
    from numba import cuda

    header = Path(_fastpath.__file__).with_name("include") / "mpistream/device.h"
    wrappers = map(_WRAPPER.format, _NAMES, ("ready", "arrived", "wait"))
    source = cuda.CUSource("".join([header.read_text(), *wrappers]), name="mpistream.cu")
    return [
        cuda.declare_device(f"mpistream_{name}", "boolean(uint64, int64)", link=source)
        for name in _NAMES
    ]


def _overload(function: Callable[..., Any], inner: Callable[..., bool], target: str) -> None:
    def marking(handle, part):  # type: ignore[no-untyped-def]
        inner(handle, part)

    def asking(handle, part):  # type: ignore[no-untyped-def]
        return inner(handle, part)

    def choose(handle, part):  # type: ignore[no-untyped-def]
        if all(isinstance(argument, types.Integer) for argument in (handle, part)):
            return marking if function.__name__ == _NAMES[READY] else asking
        return None

    extending.overload(function, target=target)(choose)


def teach_numba(*functions: Callable[..., Any]) -> None:
    for which, function in enumerate(functions):
        _overload(function, _on_host(which), "cpu")
    if find_spec("numba_cuda"):
        for function, declared in zip(functions, _declare_for_cuda(), strict=True):
            _overload(function, declared, "cuda")
