"""Write your own collective, prove it right, and run it with `Comm.schedule_init`."""

from collections.abc import Iterable

import numpy as np

from mpistream._base.arguments import integer, one_of
from mpistream._base.errors import UsageError
from mpistream.patterns.builder import Schedule
from mpistream.patterns.collectives import ROOTED
from mpistream.patterns.verifier import Goal, ScheduleError, prove
from mpistream.patterns.verifier.world import MOST_RANKS, lengths_for, too_large

__all__ = ["Schedule", "ScheduleError", "verify"]

_COLLECTIVES = ("barrier", "bcast", "allgather", "reduce_scatter", "allreduce", "alltoall", *ROOTED)


def verify(schedules: Iterable[Schedule], collective: str | None = None, *, root: int = 0) -> None:
    """Proves that the schedules of all ranks, in order, run together and perform the collective.

    It is "barrier", "bcast", "allgather", "reduce_scatter", "allreduce", "alltoall", "reduce",
    "gather" or "scatter". Without one, the proof covers the pairing of messages, deadlock, and
    reads of unwritten scratch. Raises a ScheduleError that explains the first fault. It is local,
    and needs no MPI.
    """
    if collective is not None:
        one_of("collective", collective, _COLLECTIVES)
    ranks = _all_ranks(schedules)
    root = integer("root", root, 0, len(ranks) - 1)
    lengths = [schedule._lengths for schedule in ranks]
    goal = _goal(collective, lengths, root) if collective else Goal(None, lengths=lengths)
    prove(goal, (schedule._table() for schedule in ranks))


def _all_ranks(schedules: Iterable[Schedule]) -> list[Schedule]:
    wanted = "verify takes every rank's Schedule, in order of rank"
    if not isinstance(schedules, Iterable):
        raise UsageError(f"{wanted}, not {schedules!r}")
    ranks: list[Schedule] = []
    for rank, schedule in enumerate(schedules):
        if not isinstance(schedule, Schedule) or schedule.rank != rank:
            raise UsageError(f"{wanted}, but item {rank} is {schedule!r}")
        if schedule.size > MOST_RANKS:
            raise too_large(f"more than {MOST_RANKS:,} ranks")
        ranks.append(schedule)
    if not ranks or any(schedule.size != len(ranks) for schedule in ranks):
        sizes = sorted({schedule.size for schedule in ranks})
        raise UsageError(f"{wanted}, but there are {len(ranks)}, with sizes {sizes}")
    return ranks


def _goal(collective: str, lengths: list[tuple[int, int]], root: int) -> Goal:
    size = len(lengths)
    given, output = lengths[root if collective in ROOTED else 0]
    length = {"barrier": 0, "reduce_scatter": given, "scatter": given}.get(collective, output)
    if collective == "alltoall" and length % size:
        raise ScheduleError(f"an alltoall's {length} elements do not divide among {size} ranks")
    goal, wanted = Goal(collective, length, root), np.zeros((size, 2), np.int64)
    wanted[:, 0], wanted[:, 1] = lengths_for(goal, np.diff(goal.edges(size)))
    in_place = [given == 0 and collective in ("allgather", "allreduce") for given, _ in lengths]
    for rank, (given, output) in enumerate(wanted.tolist()):
        if lengths[rank] != (0 if in_place[rank] else given, output):
            raise ScheduleError(
                f"for {collective} of {length} elements, rank {rank} should have input={given} "
                f"and output={output}, not {lengths[rank][0]} and {lengths[rank][1]}"
            )
    return Goal(collective, length, root, in_place)
