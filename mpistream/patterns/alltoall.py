"""All-to-all schedules, in bytes. They change on every step, so the planner is native."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from mpistream._base.native import check, ffi, lib
from mpistream.patterns.cost import Machine
from mpistream.patterns.steps import STEP, Flag, Kind, Steps
from mpistream.patterns.topology import Indices, Topology

ALGORITHMS = ("auto", "direct", "spread", "fast")  # in ms_alltoall_algorithm's order
MOST_BYTES = (1 << 62) - 1  # of all ranks together

_KIB, _MIB = 1 << 10, 1 << 20
_STEP_SHARE, _STEP_LIMITS = 32, (256 * _KIB, 32 * _MIB)
_SLOTS = 4
_UNCUT = MOST_BYTES // _SLOTS
_RAIL_SHARE, _RAIL_LIMITS = 8, (128 * _KIB, 2 * _MIB)
_PROXY_RAIL_LIMITS = (128 * _KIB, 256 * _KIB)  # over TCP, longer pieces overrun shallow queues
_PIPE_SHARE, _PIPE_LIMITS = 20, (64 * _KIB, 2 * _MIB)
_GRAIN = 4 * _KIB


class Costs(NamedTuple):
    """An ms_alltoall_costs. `nic_sharers` ranks share a NIC when all of a node's ranks send."""

    machine: Machine
    nic_sharers: float

    @classmethod
    def of(cls, machine: Machine, topology: Topology) -> "Costs":
        return cls(machine, machine.nic_sharers(max(map(len, topology.members))))

    @property
    def fields(self) -> tuple[dict[str, float], float]:
        return vars(self.machine), self.nic_sharers


class Stages(NamedTuple):
    bytes: Indices
    peers: npt.NDArray[np.int32]


def _bounded(size: int, limits: tuple[int, int]) -> int:
    return min(max(size - size % _GRAIN, limits[0]), limits[1])


def _copy(pointer: Any, count: int, dtype: Any) -> npt.NDArray[Any]:
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer(bytearray(ffi.buffer(pointer, size) if size else 0), dtype)


@dataclass(frozen=True)
class Planner:
    """Plans for one rank. `capacity` is always the bytes of a rank's two buffers together."""

    topology: Topology
    rank: int

    @cached_property
    def _placement(self) -> tuple[Any, int]:
        return ffi.from_buffer("int64_t[]", self.topology.node_of), self.topology.size

    @property
    def may_stage(self) -> bool:
        return 1 < self.topology.nodes < self.topology.size

    def step_bytes(self, capacity: int) -> int:
        """Returns the most bytes that this rank lets FAST give a NIC in one round."""
        return _bounded(capacity // _STEP_SHARE, _STEP_LIMITS) if self.may_stage else _UNCUT

    def scratch_bytes(self, algorithm: str, capacity: int) -> int:
        is_needed = self.may_stage and algorithm in ("auto", "fast")
        return _SLOTS * self.step_bytes(capacity) if is_needed else 0

    def rails(self) -> npt.NDArray[np.bool_]:
        """Tells for each rank whether FAST pairs it with this one across the network, as a rail."""
        is_rail = np.zeros(self.topology.size, bool)
        placement = ffi.new("ms_placement*", self._placement)
        check(lib.ms_fast_rails(placement, self.rank, ffi.from_buffer("uint8_t[]", is_rail)))
        return is_rail

    def pipes(
        self, algorithm: str, capacity: int, has_fabric: bool = True, among: Any = slice(None)
    ) -> Steps:
        """Declares every pipe that any traffic could need. Rails go first, to get NIC counters.

        `among` indexes the ranks to which a block may go directly.
        """
        is_rail = self.rails() & (algorithm in ("auto", "fast"))
        is_other = np.zeros_like(is_rail)
        is_other[among] = ~is_rail[among]
        if algorithm == "fast":
            is_other &= self.topology.node_of == self.topology.node_of[self.rank]
        is_other[self.rank] = False
        rails, others = np.flatnonzero(is_rail), np.flatnonzero(is_other)

        rows = np.zeros((len(rails) + len(others), 2), STEP)
        rows["kind"] = Kind.RECV, Kind.SEND
        rows["peer"] = np.concatenate([rails, others])[:, None]
        rail_limits = _RAIL_LIMITS if has_fabric else _PROXY_RAIL_LIMITS
        for part, share, limits, stripes in (
            (rows[: len(rails)], _RAIL_SHARE, rail_limits, 2),
            (rows[len(rails) :], _PIPE_SHARE, _PIPE_LIMITS, 1),
        ):
            part["count"] = _bounded(capacity // share // max(1, part.size * stripes), limits)
            part["flags"] = Flag.PIPED | (Flag.STRIPED if stripes > 1 else 0)
        return rows.reshape(-1)

    def traffic(self, counts: Indices, stride: int, unit: int) -> Any:
        """Returns an ms_traffic, which is valid while `counts` and this planner are."""
        first = ffi.cast("int64_t*", counts.ctypes.data)
        return ffi.new("ms_traffic*", (self._placement, first, stride, unit))

    def plan(self, traffic: Any, algorithm: str, step_bytes: int, costs: Costs | None) -> Any:
        """Returns an ms_alltoall_plan, which is valid until this thread makes another."""
        options = ALGORITHMS.index(algorithm), self.rank, step_bytes, costs.fields if costs else ()
        plan = ffi.new("ms_alltoall_plan*")
        check(lib.ms_alltoall_make_plan(traffic, ffi.new("ms_alltoall_options*", options), plan))
        return plan

    def stages(self, traffic: Any, decompose: Any = lib.ms_fast_decompose) -> Stages:
        stages, nodes = ffi.new("ms_fast_stages*"), self.topology.nodes
        check(decompose(traffic, stages))
        peers = _copy(stages.peers, stages.count * nodes, np.int32)
        return Stages(_copy(stages.bytes, stages.count, np.int64), peers.reshape(-1, nodes))


def steps_of(plan: Any) -> Steps:
    return _copy(plan.steps, plan.step_count, STEP)
