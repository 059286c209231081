"""Runs flat schedules on NumPy arrays, one row at a time: slow, and plainly right."""

from collections import Counter

import numpy as np

from mpistream.patterns.collectives import block
from mpistream.patterns.steps import Buffer, Flag, Kind


class Deadlock(Exception):
    pass


def buffers_of(call, size, rank, vector):
    """INPUT and OUTPUT for a rank that contributes `vector`. What is not given is poisoned."""
    own, poison = block(call.length, size, rank), np.full_like(vector, 99)
    if call.collective == "bcast":
        return vector[:0], vector.copy() if rank == call.root else poison
    if call.collective == "allgather":
        if call.in_place:
            poison[own] = vector[own]
        return poison[own] if call.in_place else vector[own].copy(), poison
    given = vector.copy()
    part = own if call.collective == "reduce_scatter" else slice(None)
    return given, given[part] if call.in_place else poison[part]


def interpret(schedules, buffers, finish=lambda values: values, order=list):
    """`buffers` has each rank's INPUT and OUTPUT. Sums are taken, and `finish` does FINAL's part.

    `order` arranges the work that is ready at one time.
    """
    memory, waiting = [], []
    for rank, (schedule, (given, output)) in enumerate(zip(schedules, buffers, strict=True)):
        wide = np.float32 if output.dtype == np.float16 else output.dtype
        scratch = np.full(schedule.scratch, 99, output.dtype), np.full(schedule.wide, 99, wide)
        memory.append(dict(zip(Buffer, (output[:0], given, output, *scratch, None), strict=True)))
        waiting.append(_work(rank, schedule.steps))

    def view(rank, row, role):
        part = memory[rank][row[role + "_buffer"]][row[role] :][: row["count"]]
        assert row[role] >= 0
        assert len(part) == row["count"]
        return part

    def read(rank, row):
        starts = [row["source"] + nth * row["count"] for nth in range(max(1, row["terms"]))]
        terms = [view(rank, row | {"source": start}, "source") for start in starts]
        return sum(term.astype(memory[rank][Buffer.WIDE].dtype) for term in terms)

    def store(rank, row, values):
        values = values.astype(memory[rank][Buffer.WIDE].dtype)
        if row["with_buffer"]:
            values = values + view(rank, row, "with")
        view(rank, row, "target")[:] = finish(values) if row["flags"] & Flag.FINAL else values

    while any(waiting):
        now = [_current(work) for work in waiting]
        ready = [
            key
            for rank, keys in enumerate(now)
            for key in keys
            if key[0] == Kind.COPY or (key[0] == Kind.RECV and (Kind.SEND, *key[1:]) in now[key[1]])
        ]
        if not ready:
            raise Deadlock
        for kind, sender, receiver, *name in order(ready):
            rows = waiting[receiver].pop((kind, sender, receiver, *name))
            sent = rows if kind == Kind.COPY else waiting[sender].pop((0, sender, receiver, *name))
            values = np.concatenate([read(sender, row) for row in sent])
            assert len(values) == sum(row["count"] for row in rows)
            for row in rows:
                store(receiver, row, values[: row["count"]])
                values = values[row["count"] :]


def _work(rank, steps):
    """The rows of each message or copy, by (kind, sender, receiver, tag, number)."""
    work, seen = {}, Counter()
    for values in steps.tolist():
        row = dict(zip(steps.dtype.names, values, strict=True))
        ends = [(rank, row["peer"]), (row["peer"], rank), (rank, rank)][row["kind"]]
        channel = (row["kind"], *ends, row["tag"])
        seen[channel] += not row["flags"] & Flag.JOINS
        work.setdefault((*channel, seen[channel]), []).append(row)
    return work


def _current(work):
    first = next(iter(work.values()), None)
    return {key: None for key, rows in work.items() if rows[0]["round"] == first[0]["round"]}
