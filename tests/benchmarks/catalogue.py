"""What `make bench` runs, in order."""

import platform
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from harness.launch import MPIS

from benchmarks import launches
from benchmarks.launches import MULTIPLE, SINGLE


class Benchmark(NamedTuple):
    name: str
    shown: str  # the command, for the reader
    run: Callable[[str], list[dict]]  # under one MPI
    mpis: tuple[str, ...] = (*MPIS, "intel") if platform.machine() == "x86_64" else tuple(MPIS)
    needs_namespaces: bool = False


def _command(name, line, environment, **fields):
    shown = " ".join([*(f"{key}={value}" for key, value in environment.items()), line])
    return Benchmark(
        name, shown, partial(launches.command, line, environment=environment), **fields
    )


def _on_one_node(name, flags="", environment=SINGLE, **fields):
    line = f"mpiexec -n 2 mpistream bench {name} {flags}".strip()
    return _command(name, line, environment, **fields)


def _across(name, line, **environment):
    return _command(name, line, MULTIPLE | environment, mpis=("mpich",), needs_namespaces=True)


def _alltoallv_across(name, nodes, flags):
    return _across(
        name, f".ci/shaped-nodes {nodes} 2 mpiexec mpistream bench alltoallv --link 200 {flags}"
    )


def _interleave(jobs):
    return _across(f"interleave-{jobs}", f"mpistream bench interleave --jobs {jobs}")


_SCALING = "mpistream bench scaling --ranks 1,2 --size 256x256 --block 256x256 --steps 20000"
_TRACED = "mpiexec -n 2 mpistream bench life --sizes 64 --rounds 5"

_KOKKOS = (
    "life --size 64",
    "life --size 256",
    "jacobi --size 32 --steps 100",
    "pingpong --bytes 8,1024,16384",
    "pingpong --bytes 524288 --trips 50",
)

BENCHMARKS = (
    _on_one_node("pingpong"),
    _on_one_node("calls"),
    _on_one_node("everyday"),
    _on_one_node("life"),
    Benchmark("scaling", _SCALING, partial(launches.scaling, _SCALING), mpis=("mpich",)),
    Benchmark("trace", _TRACED, partial(launches.tracing, _TRACED), mpis=("mpich",)),
    _on_one_node("halo"),
    _on_one_node("partitioned", "--rounds 9"),
    _command("solvers", "mpiexec -n 2 python -m benchmarks.solvers", SINGLE),
    _on_one_node("collectives", "--no-gloo --rounds 11"),
    _command(
        "gloo",
        "mpiexec -n 2 mpistream bench collectives --collectives allreduce --sizes 1K,1M --rounds 5",
        SINGLE,
        mpis=("mpich",),
    ),
    _on_one_node("alltoallv", "--load uniform --sizes 4K,64K,1M,16M --rounds 7"),
    _on_one_node("dispatch", "--load uniform --rounds 7"),
    _on_one_node("ddp", mpis=("mpich",)),
    _on_one_node("backend", "--rounds 9", MULTIPLE, mpis=("mpich",)),
    _command("planning", "mpistream bench planning", {}, mpis=("mpich",)),
    Benchmark("c-pingpong", "mpiexec -n 2 --bind-to core pingpong", launches.c_pingpong),
    Benchmark(
        "kokkos",
        "mpiexec -n 2 --bind-to core PROGRAM --repeats 51 --mpi-threads funneled",
        partial(launches.kokkos, _KOKKOS),
    ),
    _across("proxy", ".ci/two-hosts mpiexec mpistream bench pingpong --sizes 8,16K,128K,512K,16M"),
    _across(
        "partitioned-link",
        ".ci/two-hosts mpiexec mpistream bench partitioned --sizes 1M --rounds 5",
        RATE="200mbit",
    ),
    _interleave(2),
    _interleave(4),
    _across("priority", ".ci/two-hosts mpiexec mpistream bench priority", RATE="200mbit"),
    _across(
        "compression",
        ".ci/two-hosts mpiexec mpistream bench compression --rounds 7",
        RATE="200mbit",
    ),
    _across(
        "ddp-link",
        ".ci/two-hosts mpiexec mpistream bench ddp --widths 256 --compressed --rounds 5",
        RATE="200mbit",
        GLOO_SOCKET_IFNAME="wire",
    ),
    _alltoallv_across("alltoallv-small", 2, "--load uniform --sizes 4K,64K,1M --rounds 5"),
    _alltoallv_across("alltoallv-2x2", 2, "--sizes 2M --rounds 5"),
    _alltoallv_across("alltoallv-3x2", 3, "--sizes 2M --rounds 5"),
    _across(
        "dispatch-2x2",
        ".ci/shaped-nodes 2 2 mpiexec mpistream bench dispatch --sizes 2M --rounds 3",
    ),
)
