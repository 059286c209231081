"""Runs the C cases of cases/, many to a launch."""

import functools
import re
from pathlib import Path

import pytest
from harness import cxi_model, gpu_double
from harness.c_api import installed
from harness.configurations import CXI, PROXY, SOCKETS

CASES = Path(__file__).with_name("cases")
ON_ANY_DEVICE = "scattered neighbours alltoall"
TRANSFERS = f"messages partitioned datatypes collectives {ON_ANY_DEVICE}"
EVERYTHING = f"{TRANSFERS} matching misuse communicators"
PAIRS = {"MPISTREAM_RANKS_PER_NODE": "2"}
THREADS = {"WITH_THREADS": "1"}


def on_gpu(vendor):
    return gpu_double.environment(vendor) | {"VENDOR": vendor}


# All but the rows with THREADS call plain MPI_Init.
ROWS = {
    "mpich-shm": (2, EVERYTHING, {}),
    "openmpi-shm": (4, EVERYTHING, {}),
    "mpich-alone": (1, TRANSFERS, {}),
    "mpich-threads": (2, "threads", THREADS),
    "openmpi-threads": (2, "threads", THREADS),
    "mpich-proxy": (2, TRANSFERS, PROXY),
    "openmpi-mixed-proxy": (3, TRANSFERS, PAIRS),
    "mpich-sockets": (2, TRANSFERS, SOCKETS),
    "openmpi-cxi": (3, TRANSFERS, CXI),
    "mpich-cuda": (2, f"gpu {ON_ANY_DEVICE}", on_gpu("cuda")),
    "openmpi-hip": (2, f"gpu {ON_ANY_DEVICE}", on_gpu("hip")),
    "openmpi-cuda-cxi": (2, ON_ANY_DEVICE, on_gpu("cuda") | CXI),
    # On five ranks, an all-to-all's blocks cross the network in pipes.
    "openmpi-pipes-proxy": (5, "alltoall", PAIRS),
    "openmpi-pipes-cxi": (5, "alltoall", CXI),
    "openmpi-pipes-cuda-cxi": (5, "alltoall", on_gpu("cuda") | CXI),
}


@functools.cache
def program(mpi):
    return installed(mpi).compile(*sorted(CASES.glob("*.c")), flags=["-pthread", "-ldl"])


def names_in(*files):
    sources = "".join((CASES / file).read_text() for file in files)
    return re.findall(r"^CASE\((\w+)\)", sources, re.MULTILINE)


@pytest.mark.parametrize("row", ROWS)
def test_cases(row):
    mpi = row.partition("-")[0]
    ranks, names, environment = ROWS[row]
    if CXI.items() <= environment.items():
        cxi_model.build()
    if gpu_double.is_in(environment):
        gpu_double.build()
    files = [f"{name}.c" for name in names.split()]
    outcome = installed(mpi).run(ranks, program(mpi), *files, env=environment)
    assert outcome.output().split() == names_in(*files)


def test_plain_mpi_init_gets_the_proxy_when_the_launcher_names_two_hosts():
    command = ["/usr/bin/env", "MPI_LOCALNRANKS=1", program("mpich"), "messages.c"]
    outcome = installed("mpich").run(None, *command, two_hosts=True)
    assert outcome.output().split() == names_in("messages.c")
