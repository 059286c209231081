"""What `algorithm="auto"` stands for. Every rank reaches the same choice without a message."""

from dataclasses import dataclass
from pathlib import Path

from mpistream._base.errors import UsageError
from mpistream._tuning import model_file
from mpistream._tuning.model import Model, Point, Subject
from mpistream.patterns import cost
from mpistream.patterns.collectives import ALGORITHMS, Call
from mpistream.patterns.topology import Topology


@dataclass(frozen=True)
class Dispatcher:
    model: Model

    @classmethod
    def from_file(cls, path: str) -> "Dispatcher":
        """`path` is MPISTREAM_TUNING, and may be empty."""
        try:
            return cls(model_file.read_model(Path(path)) if path else {})
        except UsageError as error:
            raise UsageError(f"MPISTREAM_TUNING: {error}") from None

    @property
    def statement(self) -> str:
        """What the ranks must agree on."""
        if not self.model:
            return "no tuning model"
        return f"the tuning model {model_file.digest(self.model)} (MPISTREAM_TUNING)"

    def knows(self, algorithm: str) -> bool:
        return any(algorithm in classifier.ranges for classifier in self.model.values())

    def choose(
        self,
        call: Call,
        topology: Topology,
        on_gpu: bool,
        may_use_mpi: bool,
        may_use_nccl: bool = False,
    ) -> str:
        """The model's choice where it has timings, and otherwise the cost model's."""
        if classifier := self.model.get(Subject("gpu" if on_gpu else "host", call.collective)):
            point = Point(topology.size, topology.nodes, call.nbytes)
            allowed = [*ALGORITHMS, *["mpi"] * may_use_mpi, *["nccl"] * may_use_nccl]
            if choice := classifier.choose(point, allowed):
                return choice
        return cost.cheapest(call, topology, cost.GPU if on_gpu else cost.HOST)
