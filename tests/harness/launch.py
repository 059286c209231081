"""Starts jobs, and ends those that overstay."""

import contextlib
import inspect
import os
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

TESTS = Path(__file__).resolve().parents[1]
ROOT = TESTS.parent

_HOME = Path(os.environ.get("MPISTREAM_TEST_ENVIRONMENTS", ROOT))
MPIS = ["mpich", "openmpi"]  # Only `make bench` and `make test-intel` add "intel".
_PROGRAMS = {mpi: _HOME / f".venv-{mpi}/bin" for mpi in ("openmpi", "intel")}
_PROGRAMS["mpich"] = _HOME / ".venv/bin"
_MPIEXEC_OPTIONS = {"mpich": [], "openmpi": ["--oversubscribe", "--bind-to", "none"], "intel": []}
# Ranks outnumber cores, so one that spins inside MPI only delays those that it waits for.
_YIELD_IN_MPI = {
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "500",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "I_MPI_PIN": "0",
    "I_MPI_THREAD_YIELD": "2",
    "I_MPI_SPIN_COUNT": "100",
}
# For a game of Life whose test is of something else: compiling takes each rank three seconds.
UNCOMPILED = {"NUMBA_DISABLE_JIT": "1"}


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str

    def output(self):
        """The standard output of a job that must have succeeded."""
        assert self.status == 0, f"status {self.status}\n{self.stdout}\n{self.stderr}"
        return self.stdout


def _environment(mpi, folder):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MPISTREAM_", "PYTEST_", "FI_", "CXI_MODEL_", "SLINGSHOT_"))
    }
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # or every rank compiles every module again
    return inherited | {
        "PATH": f"{_PROGRAMS[mpi]}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(TESTS),
        "PYTHONUNBUFFERED": "1",
        "TMPDIR": str(folder),
        "CXI_MODEL_DIR": str(folder),
        "FI_SOCKETS_IFACE": "lo",
        "I_MPI_FABRICS": "shm",
        "OMP_NUM_THREADS": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,sm",
        "OMPI_MCA_btl_sm_backing_directory": str(folder),  # a killed job leaves these files
    }


def _family(pid):
    """A process and its descendants. Launchers put ranks in process groups of their own."""
    children = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    family = [pid]
    for member in family:
        family.extend(children.get(member, []))
    return family


class Job:
    """A program of an MPI's environment, under mpiexec, or alone if `ranks` is None.

    With `two_hosts` it is two MPICH ranks, each in a network namespace, which needs root.
    It runs in an empty folder, so that it imports the installed package.
    """

    mpi_settings = _YIELD_IN_MPI

    def __init__(
        self, program, *arguments, mpi="mpich", ranks=None, two_hosts=False, environment=None
    ):
        self._temporary = tempfile.TemporaryDirectory(prefix="ms-", ignore_cleanup_errors=True)
        self._folder = Path(self._temporary.name)
        self._is_script = two_hosts
        command = [_PROGRAMS[mpi] / program, *arguments]
        if two_hosts:
            command = [ROOT / ".ci/two-hosts", _PROGRAMS[mpi] / "mpiexec", *command]
        elif ranks is not None:
            command = [_PROGRAMS[mpi] / "mpiexec", *_MPIEXEC_OPTIONS[mpi], "-n", ranks, *command]
        variables = _environment(mpi, self._folder) | self.mpi_settings | (environment or {})
        if mpi == "intel":  # Its wrappers give a program no path to the library.
            variables["LD_LIBRARY_PATH"] = str(_PROGRAMS[mpi].parent / "lib")
        if rocm := (environment or {}).get("ROCM_HOME"):  # CuPy looks for hipcc only on the PATH
            variables["PATH"] = f"{rocm}/bin{os.pathsep}{variables['PATH']}"
        with (self._folder / "stdout").open("w") as out, (self._folder / "stderr").open("w") as err:
            self._process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self._folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )

    def is_running(self):
        return self._process.poll() is None

    def finish(self, timeout):
        """Waits for the job, and kills it after `timeout` seconds. Its status is then None."""
        status = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = self._process.wait(timeout)
        finally:
            self._kill()
        with self._temporary:
            files = (self._folder / "stdout", self._folder / "stderr")
            return Outcome(status, *(file.read_text(errors="replace") for file in files))

    def _kill(self):
        if self.is_running():
            family = _family(self._process.pid)
            # That script ends with its children, and then deletes its namespaces.
            for pid in family[1:] if self._is_script else family:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self._process.wait()


def run(program, *arguments, timeout=90, **options):
    """Runs a Job to its end."""
    outcome = Job(program, *arguments, **options).finish(timeout)
    assert outcome.status is not None, f"hung for {timeout} s\n{outcome.stdout}\n{outcome.stderr}"
    return outcome


def run_function(function, *arguments, **options):
    """Runs a module-level function as the whole program of each rank. Arguments are literals."""
    source = (
        # Imports make many objects and little garbage.
        f"import gc, runpy; gc.disable(); module = runpy.run_path({inspect.getfile(function)!r}); "
        "gc.freeze(); gc.enable(); "
        f"module[{function.__name__!r}](*{arguments!r})"
    )
    return run("python", "-c", source, **options)
