"""Reads the MPISTREAM_* variables, which native/runtime/settings.cpp lists and checks."""

import os

from mpistream._base.native import ffi, lib, result_of, text_of

TRANSPORTS = tuple(text_of(lib.ms_setting_choices(b"TRANSPORT")).split(", "))


def read(name: str) -> str:
    """Returns the value or the default. `name` has no prefix."""
    return os.fsdecode(ffi.string(result_of("char**", lib.ms_setting, name.encode())))


def timeout() -> float:
    return float(result_of("double*", lib.ms_timeout))


def timeout_or_default() -> float:
    """Never raises, since some waits must go ahead even if MPISTREAM_TIMEOUT is invalid."""
    lib.ms_timeout(seconds := ffi.new("double*"))
    return float(seconds[0])
