"""Builds the GPU double, and gives a rank its controls."""

import functools
import os
import subprocess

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


@functools.cache
def build():
    command = ["make", "-C", TESTS / "gpu_double", f"-j{os.cpu_count()}", f"OUT={_FOLDER}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return _FOLDER


def _library():
    from cupy._driver import library

    return library


def statistics(*names):
    return {name: _library().gpu_double_statistic(name.encode()) for name in names}


def inject_error(status):
    _library().gpu_double_inject_error(status)
