"""What the conformance suite runs over."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Configuration:
    name: str
    mpi: str
    transport: str  # what match must choose between nodes, or everywhere if there is one node
    environment: dict = field(default_factory=dict)
    stream: str = "host"
    ranks: int = 4  # a case that needs fewer runs on the first few


CONFIGURATIONS = [
    Configuration("mpich-shm", "mpich", "shm"),
    Configuration("openmpi-shm", "openmpi", "shm"),
]
