"""A machine as the model needs it: the cost model's figures, its nodes, and its speed at Life."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, cast

from mpistream.patterns.cost import Machine
from mpistream.patterns.topology import Topology


@dataclass(frozen=True)
class System:
    name: str
    costs: Machine
    ranks_per_node: int
    life_rate: float  # The bytes of cells that a rank advances in a second.
    life_overhead: float  # The seconds of a generation that the links and the cells do not explain.
    origins: Mapping[str, str] = field(default_factory=dict)  # Where each built-in figure is from.

    @classmethod
    def of(
        cls, name: str, figures: Mapping[str, Any], origins: Mapping[str, str] | None = None
    ) -> "System":
        rest = dict(figures)
        costs = Machine(**{one.name: rest.pop(one.name) for one in fields(Machine)})
        return cls(name, costs, origins=origins or {}, **rest)

    def figure(self, key: str) -> float:
        return cast(float, getattr(self.costs if hasattr(self.costs, key) else self, key))

    def topology(self, ranks: int) -> Topology:
        return Topology.in_runs(ranks, self.ranks_per_node)
