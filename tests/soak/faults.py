"""Launches a job in which one rank suffers a fault, and judges how it ends."""

import contextlib
import json
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path
from random import Random
from typing import NamedTuple

from harness.launch import ROOT

from soak.launches import COMMAND, ROWS, launch

_STAGES = {"comm": 0.005, "match": 0.01, "stream": 0.03, "free": 0.001, "exit": 0.03}  # seconds
_WORKING_STAGES = ["comm", "match", "stream", "stream", "stream"]
_HOST_ROWS = [name for name, row in ROWS.items() if row.stream == "host"]
_ERRORS = {"PeerError", "Timeout", "TransportError"}
_HANG_SECONDS = 60

_OPTIONS = {"mpich": [], "openmpi": ["--oversubscribe", "--bind-to", "none"]}
_KEEPING_SURVIVORS = {"mpich": ["-disable-auto-cleanup"], "openmpi": ["--enable-recovery"]}
# Even so, Hydra ends the job if it reaps a process that a signal killed. So it gets a shell,
# which also ignores the signal by which Hydra announces a death.
_SHIELD = ["sh", "-c", 'trap "" USR1; "$@"; exit $?', "shield"]

# The job gets a /dev/shm of its own, so whatever is found there afterwards is its doing. The names
# of its network namespaces are private too, and go with it.
_ISOLATED = """set -e; cd "$0"; export TMPDIR="$0/tmp"
mount --bind shm /dev/shm; mkdir -p /run/netns; mount -t tmpfs none /run/netns; exec "$@"
"""
_FILES_OF_MPI = ("mpich_", "sm_segment", "ompi.", "prte.", "pmix", "hydra_", "fi_shm")


class Fault(NamedTuple):
    kind: str  # "kill", "stop" for good, "pause", "cut" the link, or an error of the "nic"
    stage: str
    row: str
    ranks: int
    seed: int  # chooses the program, the victim and the moment

    def __str__(self):
        return " ".join(map(str, self))

    @classmethod
    def draw(cls, seed):
        random = Random(seed)
        [kind] = random.choices(["kill", "stop", "pause", "cut", "nic"], [9, 3, 3, 2, 3])
        stages = {"cut": _WORKING_STAGES, "stop": _WORKING_STAGES, "nic": ["stream"]}
        rows = {"cut": ["mpich-proxy", "mpich-sockets"], "nic": ["mpich-cxi"]}
        stage = random.choice(stages.get(kind, [*_WORKING_STAGES, "free", "exit"]))
        row = random.choice(rows.get(kind, _HOST_ROWS + ["mpich-shm", "openmpi-shm"] * 3))
        ranks = 2 if kind == "cut" else 3 if "mixed" in row else random.choice([2, 2, 3])
        return cls(kind, stage, row, ranks, seed)

    @property
    def victim(self):
        return Random(f"victim {self.seed}").randrange(self.ranks)

    @property
    def delay(self):
        """From the beginning of the stage."""
        return _STAGES[self.stage] * Random(f"delay {self.seed}").random() ** 2

    @property
    def survivors(self):
        """The ranks that must report before the job ends."""
        if self.kind == "cut":  # MPI_Test may then never return, so the first to raise must do
            return []
        is_gone = self.kind in ("kill", "stop")
        return [rank for rank in range(self.ranks) if not (is_gone and rank == self.victim)]

    @property
    def is_after_the_work(self):
        return self.stage in ("free", "exit")

    @property
    def must_be_noticed(self):
        """A death on the node must not wait for the time-out."""
        return (
            self.kind == "kill" and self.row.endswith("-shm") and self.stage in ("match", "stream")
        )

    @property
    def timeout(self):
        is_needless = self.kind in ("pause", "nic") or self.is_after_the_work
        return 30 if is_needless or self.must_be_noticed else 1

    def run(self):
        """Returns the seconds that the slowest survivor took to notice, if it had to."""
        with tempfile.TemporaryDirectory(prefix="ms-") as name:
            folder = Path(name)
            ending = self._launch(folder)
            leftovers = _end_processes_in(folder) + _files_in(folder)
        try:
            assert ending.status is not None, "it hung"
            assert not leftovers, f"it left {leftovers}"
            return self._judge(ending)
        except AssertionError as error:
            raise AssertionError(
                f"{ending.output}\n{ending.reports}\n{error}. To replay it:\n"
                f"  {COMMAND} inject {self}"
            ) from None

    def _launch(self, folder):
        (folder / "shm").mkdir()
        (folder / "tmp").mkdir()
        mpi, settings = ROWS[self.row].mpi, {}
        launcher = ["mpiexec", *_OPTIONS[mpi], "-n", self.ranks]
        if self.kind == "cut":
            launcher, settings = [ROOT / ".ci/two-hosts", "mpiexec"], {"FI_PROVIDER": "tcp,sockets"}
        elif self.kind == "kill" and self.stage != "exit":  # where MPI_Finalize needs the launcher
            launcher[1:1] = _KEEPING_SURVIVORS[mpi]
            launcher += _SHIELD if mpi == "mpich" else []
        return launch(
            self.row,
            *(shutil.which("unshare"), "--mount", "sh", "-c", _ISOLATED, folder, *launcher),
            *("python", "-m", "soak.sufferer", json.dumps(self)),
            ranks=None,
            seconds=_HANG_SECONDS,
            **settings,
        )

    def _judge(self, ending):
        status = ending.status
        outcomes = dict(zip(ending.field("rank"), ending.field("outcome"), strict=True))
        found = set(outcomes.values())
        if self.kind == "pause":
            assert (status, found) == (0, {"success"}), "a pause must do no harm"
        elif self.is_after_the_work:
            assert found <= {"success", *_ERRORS}, f"ranks ended with {found}"
        else:
            is_forgiven = self.kind == "kill" and self.row.startswith("openmpi")  # by its launcher
            assert status != 0 or is_forgiven, "the job's status is 0"
            assert outcomes, "no rank reported"
            assert set(outcomes) >= set(self.survivors), "a survivor did not report"
            assert found <= _ERRORS, f"ranks ended with {found}"
        if self.kind == "nic":
            assert "TransportError" in found, "the card's error was not reported"
        if not self.must_be_noticed:
            return None
        assert found == {"PeerError"}, f"ranks ended with {found}"
        return max(ending.field("at")) - ending.field("strikes_at")[0]


def _files_in(folder):
    files = [*(folder / "shm").iterdir(), *(folder / "tmp").iterdir()]
    return [str(file) for file in files if not file.name.startswith(_FILES_OF_MPI)]


def _processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with contextlib.suppress(OSError):
            if link.readlink() == folder:
                found.append(int(link.parent.name))
    return found


def _end_processes_in(folder):
    """Those of the job that are still there, some seconds after its launcher has gone."""
    deadline = time.monotonic() + 10
    while (pids := _processes_in(folder)) and time.monotonic() < deadline:
        time.sleep(0.02)
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return [f"process {pid}" for pid in pids]
