"""The native core, and the translation of its statuses into exceptions."""

from functools import lru_cache
from typing import Any

import numpy as np

from mpistream._base.errors import Error, MatchError, PeerError, Timeout, TransportError, UsageError

try:
    from mpistream import _fastpath
    from mpistream._native import ffi as ffi
    from mpistream._native import lib as lib
except ImportError as cause:
    raise ImportError(
        f"mpistream's compiled modules cannot be loaded ({cause}); "
        "install the package with `pip install .` or `make`"
    ) from cause

_ERRORS: dict[int, type[Exception]] = {
    lib.MS_ERR_USAGE: UsageError,
    lib.MS_ERR_MATCH: MatchError,
    lib.MS_ERR_TIMEOUT: Timeout,
    lib.MS_ERR_PEER: PeerError,
    lib.MS_ERR_TRANSPORT: TransportError,
    lib.MS_ERR_NO_SUCH_NIC: TransportError,
    lib.MS_ERR_MEMORY: MemoryError,
}


def text_of(pointer: Any) -> str:
    return str(ffi.string(pointer).decode(errors="replace"))


@lru_cache(maxsize=256)
def c_string(text: str) -> Any:
    return ffi.new("char[]", text.encode(errors="replace"))


def result_of(kind: str, function: Any, *args: Any) -> Any:
    """Calls a function that writes its result through a last argument of the C type `kind`."""
    check(function(*args, result := ffi.new(kind)))
    return result[0]


def text_from(function: Any, *args: Any) -> str:
    return text_of(result_of("char**", function, *args))


def status_for(error: Exception) -> int:
    known = (status for status, kind in _ERRORS.items() if type(error) is kind)
    return next(known, lib.MS_ERR_INTERNAL)


def last_error() -> str:
    return text_of(lib.ms_last_error())


def error_for(status: int) -> Exception:
    return _ERRORS.get(status, Error)(last_error())


def check(status: int) -> bool:
    """Returns True if the call is done and False if it is pending. Raises if it failed."""
    if status > lib.MS_PENDING:
        raise error_for(status)
    return bool(status == lib.MS_OK)


def refuse_in_kernel() -> None:
    if lib.ms_in_kernel():
        raise UsageError("a kernel may not call mpistream")


def address_of(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


_FAST_CALLS = (
    "enqueue enqueue_start enqueue_wait enqueue_wait_all queue_synchronize has_leases "
    "enqueue_kernel queue_ticket queue_retired"
)
_addresses = (address_of(ffi.addressof(lib, f"ms_{name}")) for name in _FAST_CALLS.split())
# These are the two kernels of bindings/python/numba_frames.h.
CALL_FRAME, CALL_WITH_SETTINGS = (
    ffi.cast("ms_kernel", address)
    for address in _fastpath.bind(np.ndarray, np.generic, *_addresses)
)
