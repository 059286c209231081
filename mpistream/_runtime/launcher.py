"""Reports ranks that have exited, through the name service of MPICH's or Open MPI's launcher.

Before a Comm is made, the ranks share only the user's communicators, where a message of ours could
be taken by a receive with wildcards. Publishing a name involves no other rank.
"""

import os
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote, unquote

from mpistream._base.errors import PeerError
from mpistream._runtime import mpi_start

_LAUNCHERS = ("hydra_pmi_proxy", "prted", "prterun")
_LONGEST_VALUE = 250  # within MPICH's MPI_MAX_PORT_NAME
_SECONDS_BETWEEN_LOOKS = 0.25
_LOOKS_A_SECOND = 256  # by all ranks together, as one process answers them
_RANKS_AT_A_LOOK = 8


def has_started_several_ranks() -> bool:
    """Whether this process is one of several ranks, and not a child that a rank has started."""
    size = os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE", "1")
    with suppress(OSError):
        return size != "1" and Path(f"/proc/{os.getppid()}/exe").readlink().name in _LAUNCHERS
    return False


@cache
def _job() -> str | None:
    """Names this job uniquely, as jobs can share a name service. Other launchers give None."""
    if "PRTE_LAUNCHED" in os.environ:
        return os.environ.get("PMIX_NAMESPACE")
    # MPICH's launcher names only the proxy at the other end of the rank's PMI socket.
    with suppress(KeyError, OSError, ValueError, IndexError):
        with socket.fromfd(int(os.environ["PMI_FD"]), socket.AF_UNIX, socket.SOCK_STREAM) as pmi:
            proxy, _, _ = struct.unpack(
                "3i", pmi.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
        words = Path(f"/proc/{proxy}/cmdline").read_text(errors="replace").split("\0")
        return "-".join(words[words.index(flag) + 1] for flag in ("--control-port", "--pgid"))
    return None


def _publish(key: object, value: str) -> None:
    """If several ranks publish one key, a look-up finds the first value."""
    if job := _job():
        word = quote(value, safe=":,()'/", errors="replace").replace("%20", "+")[:_LONGEST_VALUE]
        with suppress((mpi := mpi_start.module()).Exception):
            mpi.Publish_name(f"mpistream-{job}-{key}", word)


def _look_up(key: object) -> str | None:
    if job := _job():
        with suppress((mpi := mpi_start.module()).Exception):
            return unquote(mpi.Lookup_name(f"mpistream-{job}-{key}").replace("+", " "))
    return None


def announce(rank: int, status: int, why: str) -> None:
    if status:
        _publish("failure", f"{status} {rank} {why}")
    _publish(rank, why)
    _publish("first", str(rank))


def first_failure() -> tuple[int, int, str] | None:
    """Returns the exit status, the rank and the reason."""
    if (value := _look_up("failure")) is None:
        return None
    status, rank, why = value.split(" ", 2)
    return int(status), int(rank), why


class ExitMonitor:
    """Watches for the exit of some world ranks. It is rate-limited, so any loop may poll it."""

    def __init__(self, ranks: Sequence[int]) -> None:
        self._staying = [rank for rank in ranks if rank >= 0]
        self._pause = max(_SECONDS_BETWEEN_LOOKS, mpi_start.world().size / _LOOKS_A_SECOND)
        self._last_look = time.monotonic()

    def check(self) -> None:
        """Raises PeerError if a watched rank has exited, or if any rank has failed."""
        if time.monotonic() - self._last_look < self._pause:
            return
        if self._staying and (first := _look_up("first")):
            asked = self._staying[:_RANKS_AT_A_LOOK]
            self._staying = self._staying[_RANKS_AT_A_LOOK:] + asked
            for rank in [int(first), *asked] if int(first) in self._staying else asked:
                if why := _look_up(rank):
                    raise PeerError(f"rank {rank} {why}")
        if failure := first_failure():
            raise PeerError(f"rank {failure[1]} {failure[2]}")
        self._last_look = time.monotonic()

    def have_all_left(self) -> bool:
        for _ in range(_RANKS_AT_A_LOOK):
            if not self._staying or _look_up(self._staying[-1]) is None:
                break
            self._staying.pop()
        return not self._staying
