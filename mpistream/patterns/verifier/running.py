"""Runs the schedules on symbols.

A term is either an address, which stands for its initial value, or the number of a sum of two
terms. Equal sums get the same number, whichever operand came first, so two ranks hold the same bits
if they hold the same term. Memory holds twice the term, plus one after a FINAL step.
"""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from mpistream.patterns.steps import Steps
from mpistream.patterns.topology import Indices
from mpistream.patterns.verifier.compiling import maybe_compiled
from mpistream.patterns.verifier.world import (
    COPY,
    FINAL,
    INPUT,
    JOINS,
    NONE,
    OUTPUT,
    SEND,
    WIDE,
    Fault,
    Numbers,
    ScheduleError,
    World,
)

UNWRITTEN = -1
LEFT, RIGHT, ADDENDS, _NEXT_USE = range(4)
_NO_SOURCE, _NO_WITH, _AFTER_FINAL, _ROUNDED_EARLY, _NOT_ROUNDED = range(1, 6)
_LINKS_SHOWN = 6

_COMPLAINTS = {
    _NO_SOURCE: ("source", "reads {}, which nothing has written"),
    _NO_WITH: ("with", "reads {}, which nothing has written"),
    _AFTER_FINAL: (
        "target",
        "goes on reducing into {} after a FINAL step, which divides an average",
    ),
    _ROUNDED_EARLY: ("target", "rounds a partial result, by writing it to {}"),
    _NOT_ROUNDED: ("target", "is FINAL, but leaves its result unrounded in {}"),
}


class Machine(NamedTuple):
    steps: Steps
    bases: Indices
    is_wide: bool
    memory: Numbers
    wire: Numbers
    sums: Numbers  # row `term - len(memory)` describes a sum; row 0 holds no sum
    uses: Numbers  # [term]: the latest row of `sums` whose right operand it is
    known: npt.NDArray[
        np.uint64
    ]  # [rank]: in a barrier, a bit for each rank that it knows to have entered
    heard: npt.NDArray[np.uint64]  # [rank]: what `known` becomes when the round ends


def run(world: World, partners: Numbers) -> Machine:
    machine, ranks = _machine(world), np.arange(world.size)
    begins, ends, pending = world.firsts[:-1].copy(), world.firsts[:-1].copy(), ranks * 0
    loop = maybe_compiled(_run, world.effort, _move, _sum)
    code, row, nth = loop(machine, world.firsts, partners, begins, ends, pending, ranks)
    if code:
        role, complaint = _COMPLAINTS[code]
        raise ScheduleError(f"{world.where(row)} {complaint.format(world.operand(row, role, nth))}")
    if pending.any():
        raise ScheduleError(_deadlock(world, partners, begins, ends, int(pending.argmax())))
    return machine


def _machine(world: World) -> Machine:
    memory = np.full(world.extent, UNWRITTEN, np.int32)
    given = {None: (INPUT, OUTPUT), "bcast": (OUTPUT,)}.get(world.goal.collective, (INPUT,))
    for rank in [world.goal.root] if world.goal.collective == "bcast" else range(world.size):
        for buffer in given:
            base, count = world.bases[rank, buffer], world.sizes[rank, buffer]
            memory[base : base + count] = np.arange(2 * base, 2 * (base + count), 2)
    known = np.zeros((world.size, 0), np.uint64)
    if world.goal.collective == "barrier":
        bits = np.eye(world.size, -(-world.size // 64) * 64, dtype=bool)
        known = np.packbits(bits, axis=1).view(np.uint64)
    folded = int(world.steps["count"].sum(where=world.steps["with_buffer"] != NONE))
    sums, uses = np.zeros((folded + 1, 4), np.int32), np.zeros(len(memory) + folded + 1, np.int32)
    wire, is_wide = np.empty(world.moved, np.int32), world.goal.is_wide
    return Machine(world.steps, world.bases, is_wide, memory, wire, sums, uses, known, known.copy())


def _run(
    m: Machine,
    firsts: Indices,
    partners: Numbers,
    begins: Indices,
    ends: Indices,
    pending: Indices,
    ready: Indices,
) -> Fault:
    """A rank's current round is its rows from `begins` to `ends`, with `pending` messages left.
    `ready` is a ring of the ranks with none left. The second rank to reach a message moves it."""
    steps, size = m.steps, len(ready)
    taken, added = 0, size
    while taken < added:
        rank, taken = ready[taken % size], taken + 1
        for word in range(m.known.shape[1]):
            m.known[rank, word] = m.heard[rank, word]
        begin = end = ends[rank]
        while end < firsts[rank + 1] and steps[end]["round"] == steps[begin]["round"]:
            end += 1
        begins[rank], ends[rank] = begin, end

        for row in range(begin, end):
            kind, peer, other = steps[row]["kind"], steps[row]["peer"], partners[row]
            if steps[row]["flags"] & JOINS or (kind == SEND and begin <= other < end):
                continue  # a message to oneself moves at its receive
            if kind == COPY:
                peer, other = rank, row
            elif not begins[peer] <= other < ends[peer]:
                pending[rank] += 1
                continue
            sender, receiver = (rank, peer) if kind == SEND else (peer, rank)
            send, receive = (row, other) if kind == SEND else (other, row)
            fault = _move(m, sender, send, receiver, receive)
            if fault[0]:
                return fault
            if peer != rank:
                pending[peer] -= 1
                if pending[peer] == 0:
                    ready[added % size], added = peer, added + 1
        if pending[rank] == 0 and begin < end:
            ready[added % size], added = rank, added + 1
    return 0, 0, 0


def _move(m: Machine, sender: int, send: int, receiver: int, receive: int) -> Fault:
    """Carries out a message or a copy."""
    for word in range(m.known.shape[1]):
        m.heard[receiver, word] |= m.known[sender, word]

    row, position = send, 0
    while row == send or (row < len(m.steps) and m.steps[row]["flags"] & JOINS):
        step = m.steps[row]
        source = m.bases[sender, step["source_buffer"]] + step["source"]
        for nth in range(step["count"]):
            if m.memory[source + nth] == UNWRITTEN:
                return _NO_SOURCE, row, nth
            m.wire[position + nth] = m.memory[source + nth]
        row, position = row + 1, position + step["count"]

    row, position = receive, 0
    while row == receive or (row < len(m.steps) and m.steps[row]["flags"] & JOINS):
        step = m.steps[row]
        target = m.bases[receiver, step["target_buffer"]] + step["target"]
        is_final, is_narrow = step["flags"] & FINAL != 0, step["target_buffer"] != WIDE
        for nth in range(step["count"]):
            value = int(m.wire[position + nth])
            if step["with_buffer"] != NONE:
                other = int(m.memory[m.bases[receiver, step["with_buffer"]] + step["with"] + nth])
                if other == UNWRITTEN:
                    return _NO_WITH, row, nth
                if (value | other) & 1:
                    return _AFTER_FINAL, row, nth
                value = 2 * _sum(m, min(value, other) >> 1, max(value, other) >> 1)
            if is_final and value & 1:
                return _AFTER_FINAL, row, nth
            if m.is_wide and is_final and not is_narrow:
                return _NOT_ROUNDED, row, nth
            value |= is_final
            if m.is_wide and is_narrow and not value & 1 and value >> 1 >= len(m.memory):
                return _ROUNDED_EARLY, row, nth
            m.memory[target + nth] = value
        row, position = row + 1, position + step["count"]
    return 0, 0, 0


def _sum(m: Machine, left: int, right: int) -> int:
    """Returns the term for left + right, and makes a new one if that sum has not occurred."""
    entry = m.uses[right]
    while entry and m.sums[entry, LEFT] != left:
        entry = m.sums[entry, _NEXT_USE]
    if not entry:
        entry = m.sums[0, ADDENDS] = m.sums[0, ADDENDS] + 1  # row 0 counts the sums
        addends = 0
        for term in (left, right):
            addends += m.sums[term - len(m.memory), ADDENDS] if term >= len(m.memory) else 1
        m.sums[entry, LEFT], m.sums[entry, RIGHT] = left, right
        m.sums[entry, ADDENDS], m.sums[entry, _NEXT_USE] = min(addends, 1 << 29), m.uses[right]
        m.uses[right] = entry
    return len(m.memory) + int(entry)


def _deadlock(world: World, partners: Numbers, begins: Indices, ends: Indices, rank: int) -> str:
    """Describes a cycle of stuck ranks, each waiting for one that has not reached their message."""
    waits: dict[int, int] = {}
    while rank not in waits:
        waits[rank] = next(
            row
            for row in range(begins[rank], ends[rank])
            if partners[row] >= 0 and partners[row] >= ends[world.steps[row]["peer"]]
        )
        rank = int(world.steps[waits[rank]]["peer"])
    cycle = list(waits.values())[list(waits).index(rank) :]
    links = [
        f"{world.where(row)} waits for {world.where(partners[row])}" for row in cycle[:_LINKS_SHOWN]
    ]
    if len(cycle) > _LINKS_SHOWN:
        links.append(f"and so on, round a cycle of {len(cycle)} ranks")
    return "deadlock, since a send may wait for its receive:\n  " + "\n  ".join(links)
