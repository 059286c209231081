"""Proves that all ranks' schedules, run together, do what a collective promises.

The proof is exact: it runs the schedules on symbols instead of numbers. Every send is taken to wait
for its receive, and no round may hold a race, so one order of execution stands for all orders.

    terms    a reduction of several terms becomes a chain of folds
    form     each row obeys the format, and the messages pair
    cells    a long vector shrinks to the runs of elements that always move together
    races    no step of a round writes what another reads or writes
    running  nothing deadlocks, or reads what was never written, or rounds too soon
    results  every element ends with the right contributions, once each
"""

from collections.abc import Iterable, Sequence

from mpistream.patterns.collectives import Call
from mpistream.patterns.steps import StepTable
from mpistream.patterns.verifier import cells, form, races, regions, results, running, terms
from mpistream.patterns.verifier.world import Goal, ScheduleError, World

__all__ = ["Goal", "ScheduleError", "prove", "verify"]


def verify(
    call: Call | Sequence[Call], schedules: Iterable[StepTable], *, has_finals: bool = True
) -> None:
    """Proves a built-in collective. Pass a Call for each rank if they differ in `in_place`."""
    first = call if isinstance(call, Call) else call[0]
    in_place = call.in_place if isinstance(call, Call) else [each.in_place for each in call]
    length = 0 if first.collective == "barrier" else first.length
    fields = first.collective, length, first.root, in_place, first.is_wide, has_finals
    prove(Goal(*fields, counts=first.counts), schedules)


def prove(goal: Goal, schedules: Iterable[StepTable]) -> None:
    """Raises ScheduleError, or UsageError if the schedules are too large to prove."""
    if goal.collective is None and not goal.lengths:  # a halo, or other steps on regions
        schedules = [regions.as_vectors(table) for table in schedules]
        goal = Goal(None, lengths=[(int(table.steps["count"].sum()),) * 2 for table in schedules])
    world = World.of(goal, map(terms.as_folds, schedules))
    partners = form.check(world)
    world = cells.shrink(world, partners)
    races.check(world)
    results.check(world, running.run(world, partners))
