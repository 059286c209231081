"""Which ranks share a node."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import numpy.typing as npt

Indices = npt.NDArray[np.int64]


class Topology:
    """`labels[r]` names the node of rank r. Nodes are numbered in order of their first ranks."""

    def __init__(self, labels: Iterable[int]) -> None:
        numbers: dict[int, int] = {}
        self.node_of: Indices = np.array(
            [numbers.setdefault(label, len(numbers)) for label in labels], np.int64
        )
        self.size = len(self.node_of)
        self.nodes = len(numbers)

    @classmethod
    def in_runs(cls, size: int, ranks_per_node: int) -> "Topology":
        return cls(rank // ranks_per_node for rank in range(size))

    @cached_property
    def run_length(self) -> int:
        """The k for which every k consecutive ranks form a node (the last may be short), or 1."""
        length = len(self.members[0])
        return length if np.array_equal(self.node_of, np.arange(self.size) // length) else 1

    @cached_property
    def members(self) -> list[Indices]:
        """Each node's ranks, in order."""
        ends = np.cumsum(np.bincount(self.node_of))
        return np.split(np.argsort(self.node_of, kind="stable"), ends[:-1])
