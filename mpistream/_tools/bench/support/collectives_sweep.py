"""Times every algorithm over rank counts and sizes, for `mpistream tune`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import numpy as np
from mpi4py import MPI

import mpistream as ms
from mpistream._requests import mpi_collectives, nccl_collectives
from mpistream._runtime import nccl
from mpistream._tools.bench.support.collectives_case import ITEMSIZE, Case, Zeros
from mpistream._tools.bench.support.racing import race
from mpistream._tools.bench.support.timing import replaying
from mpistream._tools.tuning.timings import Timing
from mpistream._tuning.model import Point, Subject
from mpistream.patterns.collectives import ALGORITHMS, Call, schedule
from mpistream.patterns.topology import Topology

_SAMPLE_SECONDS = 0.004
_NAP_SECONDS = 0.02


def topology_of(comm: ms.Comm) -> Topology:
    return comm._open_context().topology


def default_rank_counts(topology: Topology) -> list[int]:
    """Returns 2, 3, 4, 6, 8, 12 ... ranks of the first node, and then 2, 3, 4 ... whole nodes."""

    def ladder(top: int) -> set[int]:
        rungs = {base << shift for base in (2, 3) for shift in range(top.bit_length())}
        return {rung for rung in rungs if rung < top} | {top}

    ends = np.cumsum([len(members) for members in topology.members]).tolist()
    return sorted((ladder(ends[0]) | {ends[nodes - 1] for nodes in ladder(len(ends))}) - {1})


def plan(
    rank_counts: Sequence[int], collectives: Sequence[str], sizes: Sequence[int]
) -> dict[int, list[Case]]:
    return {
        ranks: list(dict.fromkeys(Case.near(one, ranks, n) for one in collectives for n in sizes))
        for ranks in rank_counts
    }


def sweep(
    world: ms.Comm, cases: dict[int, list[Case]], on_gpu: bool, rounds: int
) -> Iterator[list[Timing]]:
    """Collective. Yields each case's timings, on the ranks that took part; rank 0 always does."""
    place = np.concatenate(topology_of(world).members).tolist().index(world.rank)
    for ranks, its_cases in cases.items():
        group = world.mpi.Split(0 if place < ranks else MPI.UNDEFINED, world.rank)
        if group:
            with ms.Comm(MPI.Intracomm(group)) as comm:
                has_nccl = on_gpu and nccl.is_usable(comm._open_context())
                for case in its_cases:
                    yield _time(comm, case, on_gpu, has_nccl, rounds)
            group.Free()
        everybody = world.mpi.Ibarrier()
        while not everybody.Test():
            time.sleep(_NAP_SECONDS)  # A blocking barrier would spin beside the timed ranks.


def _stand_ins(comm: ms.Comm, case: Case, has_nccl: bool) -> dict[str, str]:
    """Collective. Maps each algorithm to the first with the same schedule, which is timed once."""
    call = Call(cast(Any, case.collective), case.length, ITEMSIZE)
    steps = [schedule(call, name, topology_of(comm), comm.rank).steps for name in ALGORITHMS]
    is_same = np.array([[np.array_equal(one, other) for other in steps] for one in steps])
    comm.mpi.Allreduce(MPI.IN_PLACE, is_same, MPI.LAND)
    names = {name: ALGORITHMS[row.argmax()] for name, row in zip(ALGORITHMS, is_same, strict=True)}
    if has_nccl and not nccl_collectives.obstacle(call, None, comm.size, on_gpu=True):
        names["nccl"] = "nccl"
    return names | ({} if mpi_collectives.obstacle(call) else {"mpi": "mpi"})


def _time(comm: ms.Comm, case: Case, on_gpu: bool, has_nccl: bool, rounds: int) -> list[Timing]:
    stand_ins = _stand_ins(comm, case, has_nccl)
    with ExitStack() as stack:
        zeros: Zeros = comm.zeros
        stream = None
        if on_gpu:
            import cupy

            stream = stack.enter_context(cupy.cuda.Stream(non_blocking=True))
            zeros = partial(comm.zeros, like=cupy.zeros(1))
        queue = stack.enter_context(ms.Queue(stream))
        entries = {}
        for name in dict.fromkeys(stand_ins.values()):
            request = stack.enter_context(case.request(comm, pair := case.buffers(zeros), name))
            entries[name] = case.entry(comm.rank, *pair, replaying(queue, request))
        timings = race(comm, str(case), entries, {}, rounds, _SAMPLE_SECONDS)
    subject = Subject("gpu" if on_gpu else "host", case.collective)
    point = Point(comm.size, topology_of(comm).nodes, case.bytes)
    return [
        Timing(subject, point, name, timings.microseconds(timed) / 1e6)
        for name, timed in stand_ins.items()
    ]
