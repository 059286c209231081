"""Puts the device code and the driver declarations through the vendors' real tools."""

import ctypes
import os
import subprocess
import sys
from ctypes.util import find_library
from pathlib import Path

import pytest
from harness.sanitized import device_sources

import mpistream as ms

HERE = Path(__file__).parent
NATIVE = HERE.parents[1] / "native"
KERNEL, CONDITION, *HEADERS = device_sources()
CODEC = NATIVE / "base" / "codec"
INCLUDES = (f"-I{NATIVE}/base", f"-I{CODEC}")


def in_toolkit(*patterns):
    """Finds a part of CUDA in PyPI's packages, or else in the system's toolkit."""
    roots = [*(Path(folder, "nvidia", "cu13") for folder in sys.path), Path("/usr/local/cuda")]
    for root in roots:
        for pattern in patterns:
            for path in root.glob(pattern):
                return path
    return pytest.fail(f"no {patterns[0]}: install the test dependencies")


def run(*command, **settings):
    result = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, timeout=300, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("chip", [pytest.param("sm_80", marks=pytest.mark.thorough), "sm_90"])
def test_nvcc(chip, tmp_path):
    options = ("-std=c++17", f"-arch={chip}", "-cubin", "-Werror=all-warnings")
    options += ("--Ofast-compile=max",)  # NVRTC's is the code that runs, and is optimised below
    run(in_toolkit("bin/nvcc"), *options, *INCLUDES, KERNEL, "-o", tmp_path / "code")
    assert b"ms_advance" in (tmp_path / "code").read_bytes()


def test_hipcc(tmp_path):
    options = (
        "-std=c++17",
        "--offload-arch=gfx90a",
        "--genco",
        "-O1",  # likewise; at -O0, clang 15 cannot compile its own __syncthreads_or
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-unused-command-line-argument",
    )
    run("hipcc", *options, *INCLUDES, KERNEL, "-o", tmp_path / "code", HIP_PLATFORM="amd")
    assert b"ms_advance" in (tmp_path / "code").read_bytes()


def texts(*items):
    return (ctypes.c_char_p * len(items))(*map(str.encode, items))


def compile_at_run_time(library, prefix, product, *options, source=KERNEL):
    program = ctypes.c_void_p()

    def call(name, *arguments):
        return getattr(library, prefix + name)(*arguments)

    def fetch(what):
        size = ctypes.c_size_t()
        call(f"Get{what}Size", program, ctypes.byref(size))
        call(f"Get{what}", program, buffer := ctypes.create_string_buffer(size.value + 1))
        return buffer.raw

    headers = texts(*(path.read_text() for path in HEADERS))
    names = texts(*(path.name for path in HEADERS))
    sources = (source.read_bytes(), source.name.encode(), len(HEADERS), headers, names)
    assert call("CreateProgram", ctypes.byref(program), *sources) == 0
    status = call("CompileProgram", program, len(options), texts(*options))
    assert status == 0, fetch("ProgramLog").decode()
    code = fetch(product)
    assert f"ms_{source.stem}".encode() in code
    call("DestroyProgram", ctypes.byref(program))
    return code


def nvrtc():
    path = in_toolkit("lib*/libnvrtc.so.13")
    ctypes.CDLL(next(path.parent.glob("libnvrtc-builtins.so.13*")))  # NVRTC opens it by name.
    return ctypes.CDLL(path)


def hiprtc():
    name = find_library("hiprtc") or find_library("amdhip64")
    assert name, "no HIP runtime: install libamdhip64-dev"
    return ctypes.CDLL(name)


@pytest.mark.parametrize("source", [KERNEL, CONDITION], ids=lambda path: path.stem)
def test_nvrtc(source):
    code = compile_at_run_time(
        nvrtc(),
        "nvrtc",
        "CUBIN",
        "--std=c++17",
        "--fmad=false",
        "--device-as-default-execution-space",
        "--gpu-architecture=sm_90",
        source=source,
    )
    assert (b"cudaGraphSetConditional" in code) == (source == CONDITION)  # the driver links it


def test_hiprtc():
    compile_at_run_time(
        hiprtc(),
        "hiprtc",
        "Code",
        "-std=c++17",
        "-O3",
        "-ffp-contract=off",
        "--gpu-architecture=gfx90a",
    )


USER_KERNEL = """
#include <mpistream/device.h>
extern "C" __global__ void ms_user(mpistream_handle send, mpistream_handle receive, bool* seen) {
  pready(send, blockIdx.x);
  *seen = parrived(receive, 0) || pwait(receive, 1);
}
"""


@pytest.mark.parametrize("tool", ["nvcc", "hipcc", "nvrtc", "hiprtc"])
def test_the_header_for_users_kernels(tool, tmp_path):
    (source := tmp_path / "user.cu").write_text(USER_KERNEL)
    include, output = f"-I{ms.get_include()}", ("-c", source, "-o", tmp_path / "code")
    if tool == "nvcc":
        run(in_toolkit("bin/nvcc"), "-arch=sm_90", "-Werror=all-warnings", include, *output)
    elif tool == "hipcc":
        options = (
            "--offload-arch=gfx90a",
            "-O1",
            "-Wall",
            "-Werror",
            "-Wno-unused-command-line-argument",
        )
        run("hipcc", *options, include, *output, HIP_PLATFORM="amd")
    elif tool == "nvrtc":  # CuPy's default is C++11.
        options = "--std=c++11", "--gpu-architecture=sm_90", include
        compile_at_run_time(nvrtc(), tool, "CUBIN", *options, source=source)
    else:
        options = "-std=c++11", "--gpu-architecture=gfx90a", include
        compile_at_run_time(hiprtc(), tool, "Code", *options, source=source)


def check_declarations(*options):
    run("g++", "-std=c++20", "-fsyntax-only", f"-I{NATIVE}", *options, HERE / "declarations.cpp")


def test_cuda_declarations():
    check_declarations(
        *(f"-isystem{in_toolkit(f'include/{name}').parent}" for name in ("cuda.h", "nvrtc.h"))
    )


def test_hip_declarations():
    check_declarations("-D__HIP_PLATFORM_AMD__")
