"""The schedule of FAST, for any traffic matrix. It needs no MPI."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from mpistream._arrays.counts import as_counts
from mpistream._base.arguments import integer, integers
from mpistream._base.errors import UsageError
from mpistream.patterns import alltoall
from mpistream.patterns.topology import Topology

__all__ = ["Plan", "schedule"]

_MOST_STEPS = 4096  # so that exabytes are planned as quickly as gigabytes


@dataclass(frozen=True, eq=False)
class Plan:
    """In stage s, each NIC of node i sends up to `stage_bytes[s]` to node `stage_peers[s, i]`.

    `steps` is what the rank would run, with the tiny stages rounded away. It is a structured array
    of sends, receives and copies, for inspection only: its fields may change between versions.
    """

    stage_bytes: npt.NDArray[np.int64]
    stage_peers: npt.NDArray[np.int32]
    steps: npt.NDArray[Any]


def _topology(size: int, ranks_per_node: int | Sequence[int]) -> Topology:
    sizes = integers("ranks_per_node", ranks_per_node, 1)
    if np.ndim(ranks_per_node) == 0:
        return Topology.in_runs(size, sizes[0])
    if sum(sizes) != size:
        raise UsageError(f"ranks_per_node adds up to {sum(sizes)}, but traffic has {size} ranks")
    return Topology(np.repeat(range(len(sizes)), sizes).tolist())


def schedule(traffic: Any, ranks_per_node: int | Sequence[int], rank: int = 0) -> Plan:
    """Plans an all-to-all in which rank i sends `traffic[i, j]` bytes to rank j.

    Each run of `ranks_per_node` ranks is a node, and the last may be short. A sequence gives each
    node's size instead.
    """
    counts = as_counts(traffic, "traffic")
    if counts.ndim != 2 or counts.shape[0] != counts.shape[1] or counts.size == 0:
        raise UsageError(f"traffic must be a square matrix, not of shape {counts.shape}")
    size, largest = len(counts), int(counts.max())
    is_small = largest * counts.size <= alltoall.MOST_BYTES
    if not is_small and (total := counts.sum(dtype=object)) > alltoall.MOST_BYTES:
        raise UsageError(f"traffic would overflow: its {total} bytes must be fewer than 2^62")

    planner = alltoall.Planner(_topology(size, ranks_per_node), integer("rank", rank, 0, size - 1))
    matrix = planner.traffic(counts, stride=size, unit=1)
    stages = planner.stages(matrix)
    bound = int(stages.bytes.sum())  # taken as the size of each of a rank's two buffers
    step_bytes = max(planner.step_bytes(2 * bound), bound // _MOST_STEPS)
    steps = alltoall.steps_of(planner.plan(matrix, "fast", step_bytes, None))
    return Plan(stages.bytes, stages.peers, steps)
