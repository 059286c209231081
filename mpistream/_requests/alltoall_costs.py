"""What algorithm="auto" knows of the machine.

Slingshot's figures are known. The proxy's network may be anything from one Ethernet port to a NIC
for each rank. FAST pays only on some of those, so that network is timed, once for each Comm.
"""

import time
import weakref
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mpistream._base.native import ffi
from mpistream.patterns import cost
from mpistream.patterns.alltoall import Costs
from mpistream.patterns.topology import Topology

if TYPE_CHECKING:
    from mpistream._runtime.context import Context

WORTH_TIMING = 256 << 10  # bytes that the busiest rank receives

_PROBE_BYTES = (256 << 10, 1 << 20, 4 << 20, 16 << 20)
_TRIALS = 3
_UNTIMED: dict[str, Any] = {"handshake": 0.0, "inter_latency": 20e-6, "inter_bandwidth": 1.25e9}
_CALL = "set_counts"


class Knowledge:
    def __init__(self, topology: Topology) -> None:
        self.by_place = [Costs.of(machine, topology) for machine in (cost.HOST, cost.GPU)]
        self.native = ffi.new("ms_alltoall_costs[2]", [one.fields for one in self.by_place])
        self.is_final = topology.nodes == 1

    def for_a_stream(self) -> list[Costs]:
        """Returns the costs on the proxy, and then those on a fabric.

        A stream cannot stop to time the network. Unless set_counts has, it assumes slow links, one
        for each rank. If the ranks share one after all, FAST then loses little.
        """
        if self.is_final:
            return 2 * self.by_place
        return [
            Costs(replace(one.machine, **_UNTIMED), 1.0) for one in self.by_place
        ] + self.by_place

    def measure(self, context: "Context") -> None:
        """Collective."""
        latency, alone, shared = _time_network(context)
        for index, (machine, _) in enumerate(self.by_place):
            timed = replace(machine, handshake=0.0, inter_latency=latency, inter_bandwidth=alone)
            self.by_place[index] = Costs(timed, alone / shared)
        self.native[0:2] = [one.fields for one in self.by_place]
        self.is_final = True


_known: "weakref.WeakKeyDictionary[Context, Knowledge]" = weakref.WeakKeyDictionary()


def _nanoseconds(context: "Context", pairs: int, size: int) -> int:
    """Times `pairs` ranks of node 0 sending to node 1, and then a barrier, by rank 0's clock."""
    mpi, posts = context.mpi, []
    for sender, receiver in list(zip(*context.topology.members[:2], strict=False))[:pairs]:
        if mpi.rank in (sender, receiver):
            post, peer = (mpi.Isend, receiver) if mpi.rank == sender else (mpi.Irecv, sender)
            posts.append((post, np.ones(size, np.uint8), int(peer)))
    context.finish(mpi.Ibarrier(), _CALL)
    marks = [time.perf_counter_ns()]
    for _ in range(_TRIALS):
        for post, message, peer in posts:
            context.finish(post(message, peer), _CALL)
        context.finish(mpi.Ibarrier(), _CALL)
        marks.append(time.perf_counter_ns())
    best = np.diff(marks).min(keepdims=True)
    context.finish(mpi.Ibcast(best), _CALL)
    return int(best[0])


def _time_network(context: "Context") -> tuple[float, float, float]:
    """Returns the latency, and a rank's bandwidth both alone and while its whole node sends."""
    handshake = _nanoseconds(context, 1, 0)
    for size in _PROBE_BYTES:
        if (lone := _nanoseconds(context, 1, size)) > 8 * handshake:
            break
    shared = max(lone, _nanoseconds(context, context.topology.size, size))
    lone_rate, shared_rate = (
        1e9 * size / max(1, total - handshake, total // 2) for total in (lone, shared)
    )
    return handshake / 1e9, lone_rate, shared_rate


def known(context: "Context") -> Knowledge:
    return _known.get(context) or _known.setdefault(context, Knowledge(context.topology))
