"""Builds and installs the C library for each MPI, and compiles programs against it."""

import atexit
import functools
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import launch
from harness.launch import ROOT

WARNINGS = ("-Wall", "-Wextra", "-Werror")


class Installation:
    """`prefix` has been moved since it was installed, so all that uses it tests relocation."""

    def __init__(self, mpi):
        self.mpi = mpi
        self.folder = Path(tempfile.mkdtemp(prefix=f"ms-c-{mpi}-"))
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)
        self.prefix = self.folder / "moved"
        tools = [launch._PROGRAMS[mpi], launch._PROGRAMS["mpich"], os.environ["PATH"]]
        self.environment = os.environ | {"PATH": os.pathsep.join(map(str, tools))}
        if mpi == "intel":  # Its wrappers need this, and CMake would prefer it to any other MPI.
            self.environment["I_MPI_ROOT"] = str(launch._PROGRAMS[mpi].parent)
        self._install()
        self.libdir = self.prefix / "lib"
        self.environment["PKG_CONFIG_PATH"] = str(self.libdir / "pkgconfig")

    def _install(self):
        # As deep as build/wheel and with its options, so that ccache has the core already.
        build = f"build/c-{self.mpi}"
        staged = self.folder / "staged"
        if not (ROOT / build / "build.ninja").exists():
            self.call("meson", "setup", build, "-Dpython=disabled", "-Dwerror=true")
        self.call("meson", "install", "-C", build, "--destdir", staged)
        (staged / "usr/local").rename(self.prefix)

    def call(self, *command):
        """The output of a tool, run with this MPI first on the path."""
        result = subprocess.run(
            [str(word) for word in command],
            cwd=ROOT,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def flags(self, *options):
        return shlex.split(self.call("pkg-config", *options, "mpistream"))

    def compile(self, *sources, flags=()):
        """A program, built with the MPI's wrapper and pkg-config, and named for its first file."""
        program = Path(tempfile.mkdtemp(dir=self.folder)) / Path(sources[0]).stem
        is_cpp = any(Path(source).suffix == ".cpp" for source in sources)
        library = self.flags("--cflags", "--libs")
        wrapper = "mpicxx" if is_cpp else "mpicc"
        self.call(wrapper, *WARNINGS, *sources, *flags, *library, "-o", program)
        return program

    def cmake(self, source, *definitions):
        """The build folder of a CMake project."""
        build = Path(tempfile.mkdtemp(dir=self.folder))
        search = f"-DCMAKE_PREFIX_PATH={self.prefix}"
        self.call("cmake", "-GNinja", "-S", source, "-B", build, search, *definitions)
        self.call("cmake", "--build", build)
        return build

    def run(self, ranks, program, *arguments, env=None, **options):
        """A launch.Outcome."""
        return launch.run(
            program, *arguments, mpi=self.mpi, ranks=ranks, environment=env, **options
        )


installed = functools.cache(Installation)
