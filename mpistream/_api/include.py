"""Where the header for kernels is."""

from pathlib import Path

from mpistream import _fastpath


def get_include() -> str:
    """The folder to pass to a compiler with -I, for `#include <mpistream/device.h>`."""
    return str(Path(_fastpath.__file__).with_name("include"))
