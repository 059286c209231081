"""Runs jobs side by side across the bottleneck. This process never starts MPI itself."""

import json
import selectors
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO

import mpistream as ms
from mpistream._tools.bench.support import interleave_job, launcher
from mpistream._tools.bench.support.bottleneck import DEVICE, Bottleneck

Transfers = list[list[float]]  # The start and end time of each transfer.

_LAUNCH_SECONDS = 60
_STAGGER_SECONDS = 0.005

# Each MPI must take the two ranks for two nodes, and talk TCP.
_OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": DEVICE,
    "UCX_TLS": "tcp,self",
    "UCX_NET_DEVICES": DEVICE,
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "tcp,self",
    "OMPI_MCA_btl_tcp_if_include": DEVICE,
}
# Open MPI's second rank reaches its launcher over the link, and neither may be bound to a core.
_OPEN_MPI = {
    "PMIX_MCA_ptl_base_if_include": DEVICE,
    "PMIX_MCA_ptl_tcp_if_include": DEVICE,
    "PMIX_MCA_ptl_tcp_remote_connections": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


@dataclass(frozen=True)
class _Job:
    process: subprocess.Popen[bytes]
    errors: IO[bytes]

    def say(self, line: str) -> None:
        assert self.process.stdin is not None
        self.process.stdin.write(f"{line}\n".encode())

    def read(self, beginning: str, deadline: float) -> str:
        """Returns the job's next line of output that starts with `beginning`."""
        assert self.process.stdout is not None
        with selectors.DefaultSelector() as selector:
            selector.register(self.process.stdout, selectors.EVENT_READ)
            while selector.select(deadline - time.monotonic()):
                line = self.process.stdout.readline().decode(errors="replace")
                if line.startswith(beginning):
                    return line
                if not line:
                    raise ms.Error(self._with_errors("a job failed"))
        raise ms.Timeout(self._with_errors("a job ran out of time"))

    def _with_errors(self, text: str) -> str:
        return "\n  ".join([text, *launcher.lines_of(self.errors)[-12:]])


@contextmanager
def _launched(
    mpiexec: Sequence[str], link: Bottleneck, order: Mapping[str, object]
) -> Iterator[_Job]:
    rank = [sys.executable, "-m", interleave_job.__name__, json.dumps(order)]
    left, right = link.hosts
    command = [*left.entry, *mpiexec, "-n", "1", *rank, ":", "-n", "1", *right.entry, *rank]
    environment = launcher.environment() | _OVER_TCP | _OPEN_MPI
    environment |= {"MPI4PY_RC_THREAD_LEVEL": "multiple"}
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            command, 0, stdin=pipe, stdout=pipe, stderr=errors, env=environment
        ) as job,
    ):
        try:
            yield _Job(job, errors)
        finally:
            launcher.end(job)


def run_together(
    mpiexec: Sequence[str], link: Bottleneck, orders: Sequence[Mapping[str, object]], seconds: float
) -> list[Transfers]:
    """Starts the jobs almost together, which is the worst case. Times count from that moment."""
    with ExitStack() as stack:
        jobs = [stack.enter_context(_launched(mpiexec, link, order)) for order in orders]
        for job in jobs:
            job.read("ready", time.monotonic() + _LAUNCH_SECONDS)
        begin = time.monotonic() + 0.1
        offsets = [number * _STAGGER_SECONDS for number in range(len(jobs))]
        for job, offset in zip(jobs, offsets, strict=True):
            job.say(repr(begin + offset))
        timelines = [json.loads(job.read("[[", begin + seconds)) for job in jobs]
        for job in jobs:
            launcher.let_finish(job.process)
    return [
        [[began + offset, ended + offset] for began, ended in timeline]
        for timeline, offset in zip(timelines, offsets, strict=True)
    ]
