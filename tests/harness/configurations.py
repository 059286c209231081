"""What the conformance suite runs over."""

from collections.abc import Callable
from dataclasses import dataclass, field

from harness import cxi_model


def _everything(module, ranks):
    return True


def _what_mpi_affects(module, ranks):
    return ranks > 2 or module in ("test_matching", "test_failures", "test_sizes")


def _what_spans_two_nodes(module, ranks):
    return ranks > 2


@dataclass(frozen=True)
class Configuration:
    name: str
    mpi: str
    transport: str  # what match must choose between nodes, or everywhere if there is one node
    environment: dict = field(default_factory=dict)
    stream: str = "host"
    ranks: int = 4  # a case that needs fewer runs on the first few
    takes: Callable = _everything  # given a case's module and rank count
    folder: str = "conformance"  # where its cases are


PROXY = {"MPISTREAM_TRANSPORT": "proxy"}
SOCKETS = {"MPISTREAM_TRANSPORT": "ofi", "MPISTREAM_PROVIDER": "sockets"}
CXI = cxi_model.ENVIRONMENT | {"MPISTREAM_RANKS_PER_NODE": "1"}  # "auto" must find it


def _mixed(name, mpi, transport, environment):
    environment = environment | {"MPISTREAM_RANKS_PER_NODE": "2"}
    return Configuration(name, mpi, transport, environment, takes=_what_spans_two_nodes)


CONFIGURATIONS = [
    Configuration("mpich-shm", "mpich", "shm"),
    Configuration("openmpi-shm", "openmpi", "shm"),
    Configuration("mpich-proxy", "mpich", "proxy", PROXY),
    Configuration("openmpi-proxy", "openmpi", "proxy", PROXY, takes=_what_mpi_affects),
    Configuration("mpich-sockets", "mpich", "ofi", SOCKETS),
    Configuration("mpich-cxi", "mpich", "ofi", CXI),
    _mixed("mpich-mixed-proxy", "mpich", "proxy", {}),  # "auto", with no Slingshot to find
    _mixed("mpich-mixed-sockets", "mpich", "ofi", SOCKETS),
    _mixed("openmpi-mixed-cxi", "openmpi", "ofi", CXI),
]

# The model is there, but ctx.comm uses shm. So each case can open the NIC with its own settings.
IDLE_NIC = Configuration("mpich-nic", "mpich", "shm", cxi_model.ENVIRONMENT, folder="network")
