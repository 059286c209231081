"""Launches and ends the jobs of a benchmark. This process never starts MPI itself."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import mpistream as ms

_JOB_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_GRACE_SECONDS = 10
# Open MPI 4 and 5 otherwise refuse more ranks than cores.
_OVERSUBSCRIBE = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def environment() -> dict[str, str]:
    return _OVERSUBSCRIBE | dict(os.environ)


def lines_of(file: IO[bytes]) -> list[str]:
    file.seek(0)
    return file.read().decode(errors="replace").splitlines()


def let_finish(job: subprocess.Popen[Any]) -> None:
    with suppress(subprocess.TimeoutExpired):
        job.wait(_GRACE_SECONDS)


def end(job: subprocess.Popen[Any]) -> None:
    job.terminate()  # A launcher forwards SIGTERM to its ranks, but cannot forward SIGKILL.
    let_finish(job)
    job.kill()
    job.wait()


@dataclass(frozen=True)
class Launcher:
    words: Sequence[str]
    timeout: float

    def life(self, ranks: int, *flags: str) -> dict[str, Any]:
        """Runs `mpistream life --json`, and returns what it prints."""
        program = sys.executable, "-m", "mpistream", "life", "--json", "--no-progress"
        command = [*self.words, "-n", str(ranks), *program, *flags]
        shown = f"`{shlex.join(command)}`"
        # The output goes to files, as a rank that outlived its launcher would hold a pipe open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            job = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment()
            )
            try:
                status = job.wait(self.timeout)
            except subprocess.TimeoutExpired:
                raise ms.Timeout(f"{shown} ran past --timeout {self.timeout:g} s") from None
            finally:
                end(job)
            output, errors = lines_of(out), lines_of(err)

        results = [line for line in output if line.startswith('{"format"')]
        if status != 0 or not results:
            ending = f"ended with status {status}" if status else "printed no result"
            raise ms.Error("\n  ".join([f"{shown} {ending}", *(errors or output)[-12:]]))
        result: dict[str, Any] = json.loads(results[0])
        if result["ranks"] != ranks:
            raise ms.UsageError(
                f"{shown} made a job of {result['ranks']} ranks; "
                "--launcher must belong to the MPI library that mpi4py loads"
            )
        return result


def refuse_inside_a_job(benchmark: str) -> None:
    if any(os.environ.get(name, "1") != "1" for name in _JOB_SIZES):
        raise ms.UsageError(
            f"bench {benchmark} launches its own jobs; run it without mpiexec or srun"
        )


def own_mpiexec() -> str:
    return shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"


def find_launcher(words: Sequence[str] | None, timeout: float) -> Launcher:
    refuse_inside_a_job("scaling")
    words = words or ["srun" if "SLURM_JOB_ID" in os.environ else own_mpiexec()]
    if shutil.which(words[0]) is None:
        raise ms.UsageError(f"cannot find the launcher {words[0]!r}; name one with --launcher")
    return Launcher(words, timeout)
