"""What algorithm="auto" knows of the machine.

Slingshot's figures are known. Behind the proxy may be anything from one Ethernet port to a NIC for
each rank, and FAST pays only on some, so that network is timed: once for each Comm.
"""

import time
import weakref
from typing import TYPE_CHECKING

import numpy as np

from mpistream.patterns import cost
from mpistream.patterns.alltoall import Costs
from mpistream.patterns.topology import Topology

if TYPE_CHECKING:
    from mpistream._context import Context

WORTH_TIMING = 256 << 10  # bytes that the busiest rank receives

_PROBE_BYTES = (256 << 10, 1 << 20, 4 << 20, 16 << 20)
_TRIALS = 3
_CALL = "set_counts"


class _Knowledge:
    def __init__(self, topology: Topology) -> None:
        self.by_place = [Costs.of(machine, topology) for machine in (cost.HOST, cost.GPU)]
        self.is_final = topology.nodes == 1


_known: "weakref.WeakKeyDictionary[Context, _Knowledge]" = weakref.WeakKeyDictionary()


def _nanoseconds(context: "Context", pairs: int, size: int) -> int:
    """For that many ranks of node 0 to send to node 1, and then a barrier, by rank 0's clock."""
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


def _time_network(context: "Context") -> tuple[int, int, int]:
    handshake = _nanoseconds(context, 1, 0)
    for size in _PROBE_BYTES:
        if (lone := _nanoseconds(context, 1, size)) > 8 * handshake:
            break
    shared = max(lone, _nanoseconds(context, context.topology.size, size))
    lone_rate, shared_rate = (
        max(1, 1000 * size // max(1, total - handshake, total // 2)) for total in (lone, shared)
    )
    return handshake, lone_rate, shared_rate


def costs(context: "Context", on_gpu: bool, may_time: bool) -> Costs:
    """It is collective if it `may_time` the network."""
    known = _known.get(context) or _known.setdefault(context, _Knowledge(context.topology))
    if may_time and not known.is_final:
        round_ns, lone_rate, shared_rate = _time_network(context)
        known.by_place = [
            one._replace(round_ns=round_ns, lone_rate=lone_rate, shared_rate=shared_rate)
            for one in known.by_place
        ]
        known.is_final = True
    return known.by_place[on_gpu]
