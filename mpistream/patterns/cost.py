"""The time that the cost model (native/patterns/cost.hpp) gives a schedule on a machine.

A round takes as long as its slowest rank, and a few fixed ranks stand for all. Each operation here
rounds the same way on every CPU, so ranks that choose by these times choose alike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from mpistream._base.native import ffi, lib
from mpistream.patterns.collectives import ALGORITHMS, Call, schedule
from mpistream.patterns.steps import Buffer, Flag, Kind, Steps
from mpistream.patterns.topology import Indices, Topology

Floats = npt.NDArray[np.float64]

_TRACED_HOPS = 20  # more than the depth of a tree


@dataclass(frozen=True)
class Machine:
    """In seconds and bytes a second. Links carry their bandwidth in both directions at once."""

    intra_latency: float  # of a message within a node
    intra_bandwidth: float  # of one rank, to all the others of its node together
    inter_latency: float
    inter_bandwidth: float  # of one NIC. A rank uses only one
    nics_per_node: int
    message_gap: float  # what each further message adds to a round's latency
    copy_rate: float
    reduce_rate: float  # in bytes of the result
    handshake: float = 0.0  # what waiting for the clear-to-send adds to a message between nodes
    pair_bandwidth: float = math.inf  # of one rank to one other of its node

    def nic_sharers(self, busy_ranks: float) -> float:
        return max(1.0, busy_ranks / self.nics_per_node)


# Round figures for a server on a 200 Gbit/s network, and for a node of GPUs on Slingshot.
HOST = Machine(
    intra_latency=0.4e-6,
    intra_bandwidth=10e9,
    inter_latency=4e-6,
    inter_bandwidth=22e9,
    nics_per_node=1,
    message_gap=0.1e-6,
    copy_rate=15e9,
    reduce_rate=12e9,
    handshake=4e-6,
)
GPU = Machine(
    intra_latency=4e-6,
    intra_bandwidth=150e9,
    inter_latency=9e-6,
    inter_bandwidth=22e9,
    nics_per_node=4,
    message_gap=0.3e-6,
    copy_rate=700e9,
    reduce_rate=450e9,
    handshake=9e-6,
)


class Load(NamedTuple):
    """What one rank does, with an entry for each round in which it does anything."""

    rounds: npt.NDArray[np.uint32]
    intra_messages: Floats  # each of these four is the greater of what leaves and what arrives
    intra_bytes: Floats
    inter_messages: Floats
    inter_bytes: Floats
    longest_intra: Floats  # the bytes of one message
    copied_bytes: Floats
    reduced_bytes: Floats

    @classmethod
    def of(
        cls, steps: Steps, topology: Topology, rank: int, itemsize: float, wide: float
    ) -> "Load":
        """`itemsize` and `wide` are the bytes of an element, and of a partial result."""
        rounds, kind, flags = (steps[field].copy() for field in ("round", "kind", "flags"))
        is_first = np.diff(rounds, prepend=-1) != 0
        index, count = is_first.cumsum() - 1, int(is_first.sum())
        is_wide = (steps["source_buffer"] == Buffer.WIDE.value) | (
            flags & Flag.WIDE_WIRE.value != 0
        )
        sizes = steps["count"] * np.where(is_wide, float(wide), float(itemsize))

        is_local, is_recv = kind == Kind.COPY.value, kind == Kind.RECV.value
        is_remote = topology.node_of.take(steps["peer"], mode="clip") != topology.node_of[rank]
        link = (4 * index + 2 * is_remote + is_recv) * ~is_local

        def busier_direction(amounts: Floats) -> Floats:
            both = _sums(link, amounts * ~is_local, 4 * count).reshape(count, 2, 2)
            return np.maximum(both[:, :, 0], both[:, :, 1]).T

        is_head = flags & Flag.JOINS.value == 0
        messages, carried = busier_direction(is_head * 1.0), busier_direction(sizes)
        lengths = _sums(is_head.cumsum() - 1, sizes * ~(is_local | is_remote), 0)
        longest = np.zeros(count)
        np.maximum.at(longest, index[is_head], lengths)
        # A fold touches three vectors, and a reduction of n terms touches n + 1.
        folds = np.where(
            steps["terms"] > 1,
            (steps["terms"] + 1.0) / 3,
            steps["with_buffer"] != Buffer.NONE.value,
        )
        is_copied = (folds == 0) & (is_local | (is_recv & (flags & Flag.PIPED.value != 0)))
        # A region is packed before it is sent, and unpacked when it arrives.
        is_copied |= ~is_local & (
            np.maximum(steps["source_buffer"], steps["target_buffer"]) == Buffer.REGION.value
        )
        copied, reduced = (_sums(index, sizes * x, count) for x in (is_copied, folds))
        links = messages[0], carried[0], messages[1], carried[1]
        return cls(rounds[is_first], *links, longest, copied, reduced)

    def seconds(self, machine: Machine, nic_sharers: float | Floats = 1.0) -> Floats:
        """Returns the time of each round, in which `nic_sharers` ranks share this rank's NIC."""
        loads, seconds = np.empty((len(self.rounds), len(self))), np.empty(len(self.rounds))
        for column, values in enumerate((*self[1:], nic_sharers)):
            loads[:, column] = values
        native = ffi.new("ms_machine*", vars(machine)), ffi.from_buffer("ms_load[]", loads)
        lib.ms_round_seconds(*native, len(seconds), ffi.from_buffer("double[]", seconds))
        return seconds

    def by_round(self, values: Floats) -> Floats:
        """Returns the values indexed by round number, with zeros for the rounds that it skips."""
        return _sums(self.rounds.astype(np.int64), values, 0)


class _Estimate:
    """Estimates the time of one algorithm. It builds a rank's schedule only when it needs it."""

    def __init__(self, call: Call, algorithm: str, topology: Topology, machine: Machine) -> None:
        # Ranks may differ in in_place, and any root costs about the same.
        self._call = replace(call, in_place=False, root=0)
        self._itemsize = float(call.itemsize)
        if call.collective != "bcast" and 0 < call.length < topology.size:
            # Most ranks would own nothing, and a sample of them would miss the rounds that the
            # others wait through. So every rank gets a fraction of an element.
            self._itemsize *= call.length / topology.size
            small_bytes = call.small_bytes * topology.size // call.length
            self._call = replace(self._call, length=topology.size, small_bytes=small_bytes)
        self._algorithm, self._topology, self._machine = algorithm, topology, machine
        self._ranks: dict[int, tuple[Steps, Load]] = {}

    def at_least(self) -> float:
        return _total(self._rank(0)[1].seconds(self._machine))

    def seconds(self) -> float:
        members = self._topology.members
        largest, smallest = max(members, key=len), min(members, key=len)
        spanning = [int(largest[index]) for index in (0, len(largest) // 2, -1)]
        sample = {0, *spanning, int(smallest[0]), int(members[-1][-1])}
        sharers = self._nic_sharers(spanning, len(largest))
        if self._call.collective == "bcast" and self._algorithm.endswith("ring"):
            # A chain's ranks are in different rounds. The network paces the last one that it feeds.
            most = float(sharers.max(initial=1.0))
            return max(
                self._idle_seconds(rank, most) + _total(self._seconds(rank, most))
                for rank in {*sample, int(members[-1][0])}
            )
        loads = {rank: self._rank(rank)[1] for rank in sample}
        sharers = np.append(sharers, 1.0)  # for the rounds after that node's last
        times = [
            load.by_round(self._seconds(rank, sharers.take(load.rounds, mode="clip")))
            for rank, load in loads.items()
        ]
        return _total(aligned(times).max(axis=0))

    def _seconds(self, rank: int, sharers: float | Floats) -> Floats:
        neighbours = self._topology.members[self._topology.node_of[rank]]
        sharers = np.minimum(sharers, self._machine.nic_sharers(len(neighbours)))
        return self._rank(rank)[1].seconds(self._machine, sharers)

    def _rank(self, rank: int) -> tuple[Steps, Load]:
        if rank not in self._ranks:
            steps = schedule(self._call, self._algorithm, self._topology, rank).steps
            wide = self._itemsize * (self._call.widening if self._call.is_wide else 1)
            self._ranks[rank] = steps, Load.of(steps, self._topology, rank, self._itemsize, wide)
        return self._ranks[rank]

    def _nic_sharers(self, spanning: list[int], node_size: int) -> Floats:
        """How many ranks share a NIC in each round, judged by a node's first, middle and last."""
        loads = [self._rank(rank)[1] for rank in spanning]
        first, middle, last = sizes = aligned([load.by_round(load.inter_bytes) for load in loads])
        node = first + (node_size - 2) * middle + last
        # A flat ring's middle is idle, and its ends use the NIC in opposite directions.
        is_busy = middle > 0
        busy = np.divide(node, sizes.max(axis=0), out=np.zeros_like(node), where=is_busy)
        sharers: Floats = np.maximum(1.0, busy / self._machine.nics_per_node)
        return sharers

    def _idle_seconds(self, rank: int, sharers: float) -> float:
        """How long a rank that begins by receiving, as in a broadcast, waits for its sender."""
        hops: list[float] = []
        crossings: list[bool] = []
        while len(hops) < _TRACED_HOPS:
            steps = self._rank(rank)[0]
            if not len(steps) or steps[0]["round"] == 0 or steps[0]["kind"] != Kind.RECV:
                return math.fsum(hops)
            sender = int(steps[0]["peer"])
            is_earlier = self._rank(sender)[1].rounds < steps[0]["round"]
            hops.append(_total(self._seconds(sender, sharers)[is_earlier]))
            crossings.append(self._topology.node_of[sender] != self._topology.node_of[rank])
            rank = sender
        # The trace did not end, so this is a chain, either of all ranks or of one per node.
        length = self._topology.nodes if all(crossings[1:]) else self._topology.size
        return math.fsum(hops) / len(hops) * (length - 1)


def aligned(rows: Sequence[Floats]) -> Floats:
    """Returns the rows as a matrix, with zeros after the shorter ones."""
    matrix = np.zeros((len(rows), max(map(len, rows))))
    for padded, row in zip(matrix, rows, strict=True):
        padded[: len(row)] = row
    return matrix


def _sums(bins: Indices, values: Floats, count: int) -> Floats:
    return np.asarray(np.bincount(bins, values, count), np.float64)


def _total(values: Floats) -> float:
    return float(values.cumsum()[-1]) if len(values) else 0.0  # unlike sum, in a fixed order


def predict(call: Call, algorithm: str, topology: Topology, machine: Machine) -> float:
    """Returns the modelled time in seconds."""
    return _Estimate(call, algorithm, topology, machine).seconds()


@lru_cache(maxsize=256)
def cheapest(call: Call, topology: Topology, machine: Machine) -> str:
    """Returns the algorithm with the least modelled time. A tie goes to the first."""
    estimates = [_Estimate(call, algorithm, topology, machine) for algorithm in ALGORITHMS]
    best = math.inf, 0
    for bound, index in sorted((one.at_least(), index) for index, one in enumerate(estimates)):
        if (bound, index) < best:
            best = min(best, (estimates[index].seconds(), index))
    return ALGORITHMS[best[1]]
