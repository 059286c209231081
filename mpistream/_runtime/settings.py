"""Reads the MPISTREAM_* variables, which native/runtime/settings.cpp lists and checks."""

import os

from mpistream._base.native import check, ffi, lib, text_of

TRANSPORTS = tuple(text_of(lib.ms_setting_choices(b"TRANSPORT")).split(", "))


def read(name: str) -> str:
    """Returns the value or the default. `name` has no prefix."""
    check(lib.ms_setting(name.encode(), value := ffi.new("char**")))
    return os.fsdecode(ffi.string(value[0]))


def timeout() -> float:
    check(lib.ms_timeout(seconds := ffi.new("double*")))
    return float(seconds[0])


def timeout_or_default() -> float:
    """Suits waits that must go ahead, such as the one that reports a bad MPISTREAM_TIMEOUT."""
    lib.ms_timeout(seconds := ffi.new("double*"))
    return float(seconds[0])
