"""mpistream info"""

import argparse
import json
import os
import platform
from importlib import metadata
from typing import Any

import mpistream as ms
from mpistream._arrays import gpu
from mpistream._base.native import lib, text_from
from mpistream._runtime import settings


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "info",
        help="show the libraries, settings and transports in use",
        description="Show the libraries and settings in use, and which transport rank 0 gets.",
        example="mpiexec -n 2 mpistream info",
    )
    parser.add_json_flag()
    parser.set_defaults(run=run)


def _routes(comm: ms.Comm) -> list[str]:
    """Matches rank 0 with itself, its neighbour and the farthest rank, and reports the choices."""
    peers = sorted({0, 1 % comm.size, comm.size - 1})
    buffer = comm.zeros(1024)
    sends = [comm.send_init(buffer, peer) for peer in peers if comm.rank == 0]
    receives = [comm.recv_init(buffer, 0)] if comm.rank in peers else []
    ms.match(*sends, *receives)
    return [send.explain() for send in sends]


def _libfabric() -> str:
    try:
        return text_from(lib.ms_fabric_version)
    except ms.TransportError as error:
        return f"unavailable: {error}"


def _gpu_stream(vendor: int) -> str:
    name = gpu.VENDOR_NAMES[vendor]
    try:
        return f"{name}, {gpu.count(vendor)} GPUs"
    except ms.TransportError as error:
        return f"{name} unavailable: {error}"


def run(options: argparse.Namespace) -> None:
    from mpistream._runtime import mpi

    comm = ms.Comm()
    context = comm._open_context()
    facts = {
        "mpistream": ms.__version__,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in ("numpy", "numba", "mpi4py")},
        "mpi": mpi.library_name(),
        "ranks": comm.size,
        "cores_of_rank_0": len(os.sched_getaffinity(0)),
        "transport": context.transport,
        "ranks_per_node": context.ranks_per_node or "as placed",
        "timeout": f"{settings.timeout():g} s",
        "libfabric": _libfabric(),
        "nic_of_rank_0": context.fabric or "none opened",
        "streams": ["host", *map(_gpu_stream, gpu.VENDOR_NAMES)],
        "routes": _routes(comm),
    }
    if comm.rank != 0:
        return
    if options.json:
        print(json.dumps({"format": 1} | facts))
        return
    for name, value in facts.items():
        for index, line in enumerate(value if isinstance(value, list) else [value]):
            print(f"{name.replace('_', ' ') if index == 0 else '':17}{line}")
