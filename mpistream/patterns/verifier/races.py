"""Checks that no step of a round writes what another reads or writes."""

import numpy as np

from mpistream.patterns.steps import Steps
from mpistream.patterns.topology import Indices
from mpistream.patterns.verifier.compiling import maybe_compiled
from mpistream.patterns.verifier.world import NONE, RECV, SEND, Numbers, ScheduleError, World

_ROLES = ("target", "source", "with")


def check(world: World) -> None:
    writers = np.full(world.extent, -1, np.int32)
    find = maybe_compiled(_find_race, world.effort)
    row, role, nth, writer = find(world.steps, world.firsts, world.bases, writers)
    if row < 0:
        return
    access = f"{'reads' if role else 'writes'} {world.operand(row, _ROLES[role], nth)}"
    if writer == row:
        raise ScheduleError(f"{world.where(row)} {access}, which overlaps its own target")
    raise ScheduleError(
        f"{world.where(row)} {access}, while its {world.action(writer)} in the same round writes it"
    )


def _find_race(
    steps: Steps, firsts: Indices, bases: Indices, writers: Numbers
) -> tuple[int, int, int, int]:
    """`writers` holds the last row that wrote each address. Rows from `begin` on are this round."""
    for rank in range(len(bases)):
        begin = end = firsts[rank]
        while begin < firsts[rank + 1]:
            while end < firsts[rank + 1] and steps[end]["round"] == steps[begin]["round"]:
                step = steps[end]
                if step["kind"] != SEND:
                    target = bases[rank, step["target_buffer"]] + step["target"]
                    for nth in range(step["count"]):
                        if writers[target + nth] >= begin:
                            return end, 0, nth, writers[target + nth]
                        writers[target + nth] = end
                end += 1
            for row in range(begin, end):
                step = steps[row]
                target = source = with_ = -1
                if step["kind"] != RECV:
                    source = bases[rank, step["source_buffer"]] + step["source"]
                if step["kind"] != SEND:
                    target = bases[rank, step["target_buffer"]] + step["target"]
                    if step["with_buffer"] != NONE:
                        with_ = bases[rank, step["with_buffer"]] + step["with"]
                for role, read in ((1, source), (2, with_)):
                    for nth in range(0 if read < 0 or read == target else step["count"]):
                        if writers[read + nth] >= begin:
                            return row, role, nth, writers[read + nth]
            begin = end
    return -1, 0, 0, 0
