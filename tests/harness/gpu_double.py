"""Builds the GPU double, and gives a rank its controls."""

import ctypes
import functools
import os

from harness import doubles
from harness.launch import ROOT, TESTS

_FOLDER = ROOT / "build" / "gpu_double"


def environment(vendor, **settings):
    """The settings are those of tests/gpu_double/README.md, without their prefix."""
    return {
        "LD_LIBRARY_PATH": str(_FOLDER / vendor),
        "PYTHONPATH": os.pathsep.join(map(str, [TESTS, TESTS / "gpu_double" / "site"])),
        "ROCM_HOME": str(_FOLDER / "rocm"),
        "CUPY_CACHE_IN_MEMORY": "1",  # the double has a cache, which knows when it is stale
        "CUPY_CACHE_DIR": str(_FOLDER / "cupy"),
        # A kernel here depends on the settings, so mpistream must cache it in the job's own TMPDIR.
        "XDG_CACHE_HOME": os.devnull,
        **{f"GPU_DOUBLE_{name}": str(value) for name, value in settings.items()},
    }


def with_nccl(vendor):
    """The variable that gives a machine the double of NCCL or RCCL too."""
    folders = _FOLDER / vendor, _FOLDER / vendor / "nccl"
    return {"LD_LIBRARY_PATH": os.pathsep.join(map(str, folders))}


def is_in(variables):
    return variables.get("LD_LIBRARY_PATH", "").startswith(str(_FOLDER))


def build():
    return doubles.build(_FOLDER.name)


@functools.cache
def library():
    found = ctypes.CDLL("libgpu_double.so")
    found.gpu_double_statistic.restype = ctypes.c_int64
    found.gpu_double_memory_kind.restype = ctypes.c_char_p
    return found


def statistics(*names):
    return {name: library().gpu_double_statistic(name.encode()) for name in names}


def memory_kind(address):
    return library().gpu_double_memory_kind(ctypes.c_void_p(address)).decode()


def count_costs(period):
    path = os.path.join(os.environ["TMPDIR"], "costs")
    library().gpu_double_count_costs(os.fsencode(path), period)


def attach_user_object(stream):
    """To the stream's capture. Both machines have HIP's face."""
    hip, pointer = ctypes.CDLL("libamdhip64.so.7"), ctypes.c_void_p
    graph, made, status = pointer(), pointer(), ctypes.byref(ctypes.c_int())
    assert not hip.hipStreamGetCaptureInfo_v2(
        pointer(stream), status, None, ctypes.byref(graph), None, None
    )
    assert not hip.hipUserObjectCreate(ctypes.byref(made), None, ctypes.CDLL(None).free, 1, 1)
    assert not hip.hipGraphRetainUserObject(graph, made, 1, 1)


def inject_error(status):
    library().gpu_double_inject_error(status)
