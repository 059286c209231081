"""Pairs the cost model's time for a schedule with SimGrid's, for every rank's real table."""

import json
import math
import subprocess
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from mpistream._tools.model.alltoall import Exchange, nics_of
from mpistream._tools.model.machines import built_in
from mpistream._tools.model.traffic import LOADS, make_counts
from mpistream.patterns import cost
from mpistream.patterns.collectives import Call, schedule
from mpistream.patterns.steps import Flag, Kind

SYSTEM_PYTHON = "/usr/bin/python3"


class Case(NamedTuple):
    machine: str
    work: str  # a collective, or the load of an all-to-allv
    algorithm: str
    ranks: int
    size: int

    def __str__(self):
        return "-".join(map(str, self))


MIB = 1 << 20
# The table of docs/model.md. 60 and 20 ranks leave the last node short.
REPORTED = [
    Case("frontier", "allgather", "ring", 16, 64 * MIB),
    Case("frontier", "allreduce", "recursive", 32, 64 * MIB),
    Case("frontier", "allreduce", "recursive", 512, 64 * MIB),
    Case("frontier", "allreduce", "hierarchical-ring", 64, 64 * MIB),
    Case("frontier", "reduce_scatter", "hierarchical-recursive", 32, 64 * MIB),
    Case("frontier", "allreduce", "recursive", 60, 64 * MIB),
    Case("frontier", "allgather", "hierarchical-ring", 20, 64 * MIB),
    Case("frontier", "allreduce", "hierarchical-recursive", 60, 64 * MIB),
    *(
        Case(machine, "zipf", algorithm, ranks, 256 * MIB)
        for machine, ranks in (("frontier", 24), ("h200", 32))
        for algorithm in ("direct", "spread", "fast")
    ),
    Case("h200", "zipf", "spread", 320, 256 * MIB),
    Case("h200", "zipf", "fast", 96, 256 * MIB),  # SimGrid needs many minutes for 320
]


def _messages(tables):
    """The n-th message to a peer with some tag pairs with that peer's n-th from this rank."""
    ends = {Kind.SEND: defaultdict(list), Kind.RECV: defaultdict(list)}
    for rank, steps in enumerate(tables):
        rows = steps[steps["kind"] != Kind.COPY][["kind", "peer", "tag", "round", "flags", "count"]]
        for kind, peer, tag, number, flags, count in rows.tolist():
            channel = ends[kind][(rank, peer, tag) if kind == Kind.SEND else (peer, rank, tag)]
            if not flags & Flag.JOINS.value:
                channel.append([number, 0])
            channel[-1][1] += count
    return [
        [sender, sent, receiver, received, size]
        for (sender, receiver, tag), sends in ends[Kind.SEND].items()
        for (sent, size), (received, _) in zip(
            sends, ends[Kind.RECV][sender, receiver, tag], strict=True
        )
    ]


def _prepare(case):
    """SimGrid has only the links, so copies, reductions and the gap cost nothing on either side."""
    system = built_in(case.machine)
    machine = replace(system.costs, message_gap=0.0, copy_rate=math.inf, reduce_rate=math.inf)
    topology = system.topology(case.ranks)
    if case.work in LOADS:
        exchange = Exchange(make_counts(case.work, topology, case.size), topology, machine)
        modelled = getattr(exchange, case.algorithm)()
        tables = (exchange.steps(case.algorithm, rank) for rank in range(case.ranks))
    else:
        call = Call(case.work, case.size)
        modelled = cost.predict(call, case.algorithm, topology, machine)
        tables = (schedule(call, case.algorithm, topology, r).steps for r in range(case.ranks))
    return modelled, {
        "machine": asdict(machine),
        "node_of": topology.node_of.tolist(),
        "nic_of": nics_of(topology, machine).tolist(),
        "messages": _messages(tables),
    }


def simulate(job):
    command = [SYSTEM_PYTHON, "-I", Path(__file__).with_name("simulate.py")]
    outcome = subprocess.run(
        command, input=json.dumps(job), capture_output=True, text=True, timeout=1200
    )
    assert outcome.returncode == 0, f"SimGrid (Debian's python3-simgrid) failed:\n{outcome.stderr}"
    return float(outcome.stdout)


def compare(case):
    """The modelled and the simulated seconds."""
    modelled, job = _prepare(case)
    return modelled, simulate(job)
