"""The collectives, beside the loaded MPI's and Gloo's."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from mpi4py import MPI

import mpistream as ms
from mpistream._tools.bench import collectives_gloo as gloo
from mpistream._tools.bench.collectives_case import Case, Contender, race, replayed
from mpistream._tools.bench.limits import beside_bare_work

_MPI_NAMES = {"reduce_scatter": "Reduce_scatter_block"}


def _mpi_call(comm: MPI.Comm, case: Case, suffix: str, send: Any, recv: Any) -> tuple[Any, Any]:
    method = getattr(comm, _MPI_NAMES.get(case.collective, case.collective.title()) + suffix)
    buffers = {"barrier": (), "bcast": (send,)}.get(case.collective, (send, recv))
    return method, tuple([buffer, MPI.FLOAT] for buffer in buffers)


def _blocking(comm: MPI.Comm, case: Case, send: Any, recv: Any) -> Contender:
    call, arguments = _mpi_call(comm, case, "", send, recv)

    def run(times: int) -> None:
        for _ in range(times):
            call(*arguments)

    return Contender(send, recv, run)


def _persistent(comm: MPI.Comm, case: Case, send: Any, recv: Any, stack: ExitStack) -> Contender:
    init, arguments = _mpi_call(comm, case, "_init", send, recv)
    request = init(*arguments)
    stack.callback(request.Free)
    start, wait = request.Start, request.Wait

    def run(times: int) -> None:
        for _ in range(times):
            start()
            wait()

    return Contender(send, recv, run)


def _measure(
    comm: ms.Comm, case: Case, algorithm: str, with_gloo: bool, rounds: int, seconds: float
) -> dict[str, float | str]:
    with ExitStack() as stack:
        queue = stack.enter_context(ms.Queue())
        direct, chosen = replayed(comm, queue, case, algorithm, case.buffers(comm.zeros), stack)
        # The same for all, so that where an array lies in memory favours none of them.
        ordinary = case.buffers(np.zeros)
        ours = {
            "zeros": direct,
            "numpy": replayed(comm, queue, case, algorithm, ordinary, stack)[0],
        }
        theirs = {"blocking": _blocking(comm.mpi, case, *ordinary)}
        with suppress(NotImplementedError):  # before MPI 4
            theirs["persistent"] = _persistent(comm.mpi, case, *ordinary, stack)
        timings = race(comm.mpi, case, ours | theirs, rounds, seconds)

        faster = min(theirs, key=timings.microseconds)
        bandwidth = case.bytes / timings.microseconds("zeros") / 1e3
        row: dict[str, float | str] = {"collective": case.collective, "bytes": case.bytes}
        row |= {f"{name}_us": timings.microseconds(name) for name in ours}
        row |= {"mpi_us": timings.microseconds(faster)}
        row |= {f"{name}/mpi": timings.ratio(name, faster) for name in ours}
        summed = case.length // comm.size if "reduce" in case.collective else 0
        copied = 0 if case.collective == "reduce_scatter" else case.length - summed
        if comm._open_context().topology.nodes == 1:  # between nodes the link is the limit
            row |= beside_bare_work(
                comm.mpi, ("zeros", direct.run), rounds, seconds, copied=copied, summed=summed
            )
        row |= {"algbw_GB/s": bandwidth, "busbw_GB/s": bandwidth * case.bus_factor}
        if with_gloo:
            with gloo.contender(comm, case) as rival:  # its threads live only in here
                timings = race(comm.mpi, case, {"zeros": direct, "gloo": rival}, rounds, seconds)
            row |= {"gloo_us": timings.microseconds("gloo")}
            row |= {"zeros/gloo": timings.ratio("zeros", "gloo")}
        return row | {"algorithm": chosen}


def measure(
    comm: ms.Comm,
    collectives: Sequence[str],
    sizes: Sequence[int],
    algorithm: str,
    wants_gloo: bool,
    rounds: int,
    seconds: float,
) -> Iterator[dict[str, float | str]]:
    with_gloo = wants_gloo and gloo.can_run(comm.mpi)
    cases = (Case.near(collective, comm.size, size) for collective in collectives for size in sizes)
    for case in dict.fromkeys(cases):
        yield _measure(comm, case, algorithm, with_gloo, rounds, seconds)
