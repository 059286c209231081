"""Builds the GPU double, and gives a rank its controls."""

import os

from harness import doubles
from harness.launch import ROOT, TESTS

_FOLDER = ROOT / "build" / "gpu_double"


def environment(vendor, **settings):
    """The settings are those of tests/gpu_double/README.md, without their prefix."""
    return {
        "LD_LIBRARY_PATH": str(_FOLDER / vendor),
        "PYTHONPATH": os.pathsep.join(map(str, [TESTS, TESTS / "gpu_double" / "python"])),
        **{f"GPU_DOUBLE_{name}": str(value) for name, value in settings.items()},
    }


def is_in(variables):
    return variables.get("LD_LIBRARY_PATH", "").startswith(str(_FOLDER))


def build():
    return doubles.build(_FOLDER.name)


def _library():
    from cupy._driver import library

    return library


def statistics(*names):
    return {name: _library().gpu_double_statistic(name.encode()) for name in names}


def inject_error(status):
    _library().gpu_double_inject_error(status)
