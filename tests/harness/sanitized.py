"""Builds the core and the cases into one program for each sanitizer."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.launch import ROOT

CORE, HERE, OUT = ROOT / "native", ROOT / "tests/native", ROOT / "build" / "sanitized"
COMPILER = os.environ.get("CXX", "c++")
FLAGS = ["-std=c++20", "-O0", "-g1", "-pthread", "-ffp-contract=off", "-D_GLIBCXX_ASSERTIONS"]
FLAGS += [f"-iquote{CORE / name}" for name in ("", "include", "base", "base/codec")]
FLAGS += [f"-iquote{OUT}"]
# The cases start counts high by reaching into the classes that hold them.
CASE_FLAGS = ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers"]
CASE_FLAGS += ["-fno-access-control"]
CASE_FLAGS += ["-Wno-unknown-pragmas"]  # one includes the device kernel
# Calls in place of inline checks, which take far longer to compile.
OUTLINED = "--param=asan-instrumentation-with-call-threshold=0"
SANITIZERS = {
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", OUTLINED],
    "thread": ["-fsanitize=thread", "-Wno-tsan"],  # it ignores the fence before a doorbell
}
ONE_THREAD = ("codec_cases.cpp", "device_flag_cases.cpp", "fuzz_cases.cpp", "wrap_cases.cpp")
WRAPPED = ("mmap", "munmap", "fallocate", "stat")  # by system_calls.cpp


def fixed_addresses():
    """Newer kernels randomise into the sanitizers' own ranges. A container may forbid the cure."""
    command = ["setarch", "--addr-no-randomize"]
    return command * (subprocess.run([*command, "true"], check=False).returncode == 0)


def core_sources():
    folders = ("base", "core", "gpu", "runtime", "stream", "trace", "transport")
    sources = sorted(source for name in folders for source in (CORE / name).rglob("*.cpp"))
    return [source for source in sources if source.name != "absent.cpp"]


def device_sources():
    """The two modules, and then the headers that they may include."""
    kernel, codec = CORE / "stream/gpu", CORE / "base/codec"
    headers = [
        *kernel.glob("*.cuh"),
        kernel / "tables.hpp",
        CORE / "base/element_table.hpp",
        CORE / "base/halves.hpp",
        CORE / "base/located.hpp",
        CORE / "base/partials.hpp",
        CORE / "base/tally.hpp",
    ]
    return [
        kernel / "advance.cu",
        kernel / "condition.cu",
        *sorted([*headers, *codec.glob("*.h*")]),
    ]


def case_sources(sanitizer):
    left_out = ONE_THREAD if sanitizer == "thread" else ("gpu_cases.cpp",)
    return [source for source in sorted(HERE.glob("*.cpp")) if source.name not in left_out]


def fingerprint(command, text):
    """Of our files alone, as apt-get may update the C library's headers meanwhile."""
    rule = subprocess.run([*command, "-MM"], input=text, capture_output=True, check=False).stdout
    ours = [Path(name) for name in shlex.split(rule.decode().replace("\\\n", " "))[1:]]
    version = subprocess.run([COMPILER, "-dumpfullversion"], capture_output=True, check=False)
    parts = repr(command).encode(), version.stdout, text, *map(Path.read_bytes, ours)
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def compile_unit(sources, flags):
    """As one file, which is several times cheaper. An object is kept while its text is the same."""
    text = "".join(f'#include "{source}"\n' for source in sources).encode()
    command = [COMPILER, *FLAGS, *flags, "-x", "c++", "-"]
    target = OUT / f"{fingerprint(command, text)}.o"
    if target.exists():
        return [target]
    partial = target.with_suffix(".partial")
    result = subprocess.run(
        [*command, "-c", "-o", partial], input=text, capture_output=True, check=False
    )
    if result.returncode == 0:
        return [partial.rename(target)]
    # Two files with the same private name cost time only.
    is_clash = len(sources) > 1 and re.search(rb"redefinition|ambigu|conflict", result.stderr)
    assert is_clash, result.stderr.decode()
    middle = len(sources) // 2
    return compile_unit(sources[:middle], flags) + compile_unit(sources[middle:], flags)


def build():
    OUT.mkdir(parents=True, exist_ok=True)
    embed = [sys.executable, CORE / "stream/gpu/embed.py", OUT / "device_sources.inc"]
    subprocess.run([*embed, *device_sources()], check=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = {
            name: [
                pool.submit(compile_unit, core_sources(), flags),
                pool.submit(compile_unit, case_sources(name), flags + CASE_FLAGS),
            ]
            for name, flags in SANITIZERS.items()
        }
    stale = set(OUT.glob("*.o"))
    for name, flags in SANITIZERS.items():
        objects = [target for job in jobs[name] for target in job.result()]
        wraps = [f"-Wl,--wrap={function}" for function in WRAPPED]
        link = [COMPILER, "-pthread", *flags, *wraps, *objects, "-ldl", "-o", OUT / name]
        subprocess.run(link, check=True)
        stale -= set(objects)
    for target in stale:
        target.unlink()
    return {name: OUT / name for name in SANITIZERS}


if __name__ == "__main__":
    build()
