"""The all-reduce of a few ranks on one node, where every rank reaches every other at once.

A small vector takes one round of messages: each rank sends all of it to all the others. A medium
one takes two: each rank reduces one share, and sends that back. Either way the contributions are
laid out in scratch and reduced in order of rank, so every rank gets the same bits.
"""

import numpy as np

from mpistream.patterns.collectives.call import Call
from mpistream.patterns.collectives.groups import Shares
from mpistream.patterns.collectives.table import FINAL, OUTPUT, Place, Route, Table
from mpistream.patterns.topology import Topology

_MOST_RANKS = 16
_VECTOR_BYTES = 16  # a GPU reduces fastest when each share begins at a multiple of this


def _is_small(call: Call) -> bool:
    return call.nbytes <= 4 * call.small_bytes


def suits(call: Call, topology: Topology) -> bool:
    if call.collective != "allreduce" or topology.nodes > 1:
        return False
    if topology.size == 2:  # the other algorithms need no more rounds, and no scratch
        return call.nbytes > call.small_bytes and _is_small(call)
    return 2 < topology.size <= _MOST_RANKS and call.nbytes <= call.medium_bytes


def _shares(call: Call, size: int) -> Shares:
    if _is_small(call):
        return Shares(np.zeros(size, np.int64), np.full(size, call.length))
    unit = max(1, _VECTOR_BYTES // call.itemsize)
    starts, counts = (unit * a.ravel() for a in Shares.cut(0, -(-call.length // unit), size))
    return Shares(np.minimum(starts, call.length), np.clip(call.length - starts, 0, counts))


def allreduce(table: Table) -> None:
    size, me = table.topology.size, table.rank
    starts, counts = _shares(table.call, size)
    own, result = int(counts[me]), Place(OUTPUT, starts[me])
    # The peers are rotated by rank, so that no two ranks pick the same peer at once.
    to, origin = (me + np.arange(1, size)) % size, (me - np.arange(1, size)) % size
    terms = table.reserve(size * own, is_partial=False)

    table.send(0, Route(to), counts[to], Place(table.input, starts[to]))
    table.copy(0, own, Place(terms.buffer, me * own), Place(table.input, starts[me]))
    table.recv(0, Route(origin), own, Place(terms.buffer, origin * own))
    table.copy(1, own, result, terms, FINAL, terms=size)
    if not _is_small(table.call):
        table.send(2, Route(to), own, result)
        table.recv(2, Route(origin), counts[origin], Place(OUTPUT, starts[origin]))
