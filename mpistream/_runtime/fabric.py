"""Chooses this rank's NIC, and opens libfabric on it."""

import os
import re
from dataclasses import dataclass
from typing import Any

from mpistream._base.errors import TransportError
from mpistream._base.native import check, ffi, lib, text_of
from mpistream._runtime import gpu, settings
from mpistream._runtime.mpi import MPI

SYSFS = "/sys"

# Where launchers say how many of the job's ranks are on this node. Slurm lists every node's.
_LOCAL_SIZES = (
    "PALS_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
)
_LOCAL_RANKS = (
    "PALS_LOCAL_RANKID",
    "MPI_LOCALRANKID",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "SLURM_LOCALID",
)


def _text(call: Any, *args: Any) -> str:
    text = ffi.new("char**")
    check(call(*args, text))
    return text_of(text[0])


def version() -> str:
    """libfabric's. Raises TransportError, with the remedy, if it is not to be had."""
    return _text(lib.ms_fabric_version)


def _ranks_of_job_on_node() -> int:
    for name in _LOCAL_SIZES:
        if counts := re.findall(r"(?:^|,)([0-9]+)", os.environ.get(name, "")):
            return max(map(int, counts))
    return 1


def _rank_of_job_on_node(node: MPI.Intracomm) -> int:
    """The launcher's, so that a rank keeps its NIC in every communicator."""
    known = (os.environ.get(name, "") for name in _LOCAL_RANKS)
    return next((int(text) for text in known if text.isdecimal()), node.rank)


@dataclass
class Fabric:
    provider: str
    local_rank: int
    is_one_host: bool
    nic: str = ""
    traffic_class: str = ""
    ranks_on_nic: int = 1
    obstacle: str | None = None
    is_wrongly_named: bool = False

    def _call(self, function: Any, *args: Any) -> str:
        strings = {
            "provider": self.provider,
            "traffic_class": self.traffic_class,
            "sysfs": SYSFS,
            "gpu_pci_address": gpu.current_pci_address(),
            "nic": self.nic,
        }
        fields = {name: ffi.new("char[]", os.fsencode(text)) for name, text in strings.items()} | {
            "local_rank": self.local_rank,
            "is_one_host": self.is_one_host,
            "ranks_on_nic": self.ranks_on_nic,
        }
        return _text(function, *args, ffi.new("ms_fabric_options*", fields))

    def count_sharers(self, node: MPI.Intracomm) -> None:
        """Collective on the node. Its ranks outside this communicator may all be on the NIC too."""
        is_partial = node.size < MPI.COMM_WORLD.size
        unseen = max(0, _ranks_of_job_on_node() - node.size) if is_partial else 0
        self.ranks_on_nic = node.allgather(self.nic).count(self.nic) + unseen

    def open(self, comm: Any) -> str:
        """Adds it to an ms_comm, and describes it."""
        if self.obstacle is not None:
            raise TransportError(self.obstacle)
        try:
            return self._call(lib.ms_comm_add_fabric, comm)
        except TransportError as error:
            self.is_wrongly_named = "MPISTREAM_NIC" in str(error)
            raise


def choose(provider: str, node: MPI.Intracomm, is_one_host: bool) -> Fabric:
    """It raises nothing: an obstacle comes out of `Fabric.open`."""
    fabric = Fabric(provider, _rank_of_job_on_node(node), is_one_host)
    try:
        fabric.nic = settings.nic(fabric.local_rank) or fabric._call(lib.ms_fabric_choose_nic)
    except TransportError as error:
        fabric.obstacle = str(error)
    return fabric
