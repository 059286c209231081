"""The time of an all-to-allv, from the cost model's price of a round.

Skewed traffic has no typical rank, so the ranks that stand for all are the busiest ones.
"""

from functools import cached_property

import numpy as np

from mpistream._tools.model.traffic import rank_totals
from mpistream.patterns import alltoall
from mpistream.patterns.cost import Floats, Load, Machine, aligned
from mpistream.patterns.steps import Steps
from mpistream.patterns.topology import Indices, Topology


def nics_of(topology: Topology, machine: Machine) -> Indices:
    """Each rank's NIC. A node's ranks take them in runs."""
    nic_of, nics = np.empty(topology.size, np.int64), machine.nics_per_node
    for node, members in enumerate(topology.members):
        nic_of[members] = node * nics + np.arange(len(members)) * nics // len(members)
    return nic_of


class Exchange:
    """Rank i sends `counts[i, j]` bytes to rank j, from buffers that just hold the busiest's."""

    def __init__(self, counts: Indices, topology: Topology, machine: Machine) -> None:
        self._counts, self._topology, self._machine = counts, topology, machine
        self._local, self._remote = rank_totals(counts, topology)
        self._nic_of = nics_of(topology, machine)
        self._most_on_a_nic = int(np.bincount(self._nic_of).max())
        self.capacity = int((self._local + self._remote + counts.diagonal()).max(axis=1).sum())

    def steps(self, algorithm: str, rank: int) -> Steps:
        planner = alltoall.Planner(self._topology, rank)
        traffic = planner.traffic(self._counts, stride=self._topology.size, unit=1)
        plan = planner.plan(traffic, algorithm, planner.step_bytes(self.capacity), None)
        return alltoall.steps_of(plan)

    def bound(self) -> float:
        """No schedule beats the busiest node's NICs, or the busiest rank's links in its node."""
        return max(
            float(self._node_seconds.max()), int(self._local.max()) / self._machine.intra_bandwidth
        )

    def direct(self) -> float:
        """One round, which ends with the busiest NIC, or with a node's busiest link."""
        on_nic = np.array([np.bincount(self._nic_of, way)[self._nic_of] for way in self._remote])
        on_nic, own = on_nic.max(axis=0), self._remote.max(axis=0)
        longest = np.zeros(self._topology.size)
        for members in self._topology.members:
            longest[members] = np.triu(self._both_ways(members), 1).max(axis=1)
        busiest = np.lexsort((own, on_nic))[-1], self._local.max(axis=0).argmax(), longest.argmax()
        return max(
            float(self._rounds("direct", rank, max(1, on_nic[rank] / max(1, own[rank]))).sum())
            for rank in set(map(int, busiest))
        )

    def fast(self) -> float:
        """The busiest node fills every stage, on all its rails. Its ranks wait for each other."""
        members = self._topology.members[int(self._node_seconds.max(axis=0).argmax())]
        busiest = members[(self._local + self._remote)[:, members].argmax(axis=1)]
        sharers = self._machine.nic_sharers(len(members))
        rounds = [self._rounds("fast", rank, sharers) for rank in set(busiest.tolist())]
        return float(aligned(rounds).max(axis=0).sum())

    def spread(self) -> float:
        """No barrier parts its rounds: a message waits only for its two ends, so delays travel.

        All the ranks' tables would take gigabytes, so this reads each round off the matrix.
        """
        size, node_of = self._topology.size, self._topology.node_of
        senders, ready, nothing = np.arange(size), np.zeros(size), np.zeros(size)
        for shift in range(1, size):
            diagonals = self._counts.diagonal(shift), self._counts.diagonal(shift - size)
            sizes = np.concatenate(diagonals, dtype=np.float64)
            is_remote = node_of != np.roll(node_of, -shift)
            remote = sizes * is_remote
            local = sizes - remote
            links = np.sign(local), local, np.sign(remote), remote
            messages = Load(senders.astype(np.uint32), *links, local, sizes, nothing)
            seconds = messages.seconds(self._machine, self._sharers(remote, shift))
            ends = (np.maximum(ready, np.roll(ready, -shift)) + seconds) * (sizes > 0)
            ready = np.maximum(ready, np.maximum(ends, np.roll(ends, shift)))
        on_nics = max(np.bincount(self._nic_of, way).max() for way in self._remote)
        return float(max(ready.max(), on_nics / self._machine.inter_bandwidth))

    def _sharers(self, sizes: Floats, shift: int) -> float | Floats:
        """For each message of a round. A shorter one shares the NIC only while it lasts."""
        if self._most_on_a_nic == 1:
            return 1.0
        ends = self._nic_of, np.roll(self._nic_of, -shift)
        on_nic = np.maximum(*(np.bincount(nics, sizes)[nics] for nics in ends))
        sharers: Floats = np.minimum(on_nic / np.maximum(sizes, 1), self._most_on_a_nic)
        return sharers

    @cached_property
    def _node_seconds(self) -> Floats:
        """For what each node sends and receives, over all the NICs that its ranks can use."""
        node_of = self._topology.node_of
        nics = np.minimum(np.bincount(node_of), self._machine.nics_per_node)
        totals = np.array([np.bincount(node_of, way) for way in self._remote])
        seconds: Floats = totals / nics / self._machine.inter_bandwidth
        return seconds

    def _both_ways(self, members: Indices) -> Indices:
        tile = self._counts[np.ix_(members, members)]
        return np.maximum(tile, tile.T)

    def _rounds(self, algorithm: str, rank: int, sharers: float) -> Floats:
        """The seconds of a rank's rounds, by their numbers."""
        load = Load.of(self.steps(algorithm, rank), self._topology, rank, 1, 1)
        return load.by_round(load.seconds(self._machine, sharers))
