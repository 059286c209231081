"""What the conformance suite runs over."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from harness import cxi_model, gpu_double
from harness.launch import TESTS

# "cuda" or "hip". .ci/test-gpu sets it, and the only rows are then those of the machine's GPU.
REAL_GPU = os.environ.get("MPISTREAM_TEST_GPU")

ON_INTEL = bool(os.environ.get("MPISTREAM_TEST_INTEL"))  # `make test-intel` sets it.

# `make test-all` sets it. Otherwise a row leaves out what other rows cover, to save time.
IS_THOROUGH = bool(os.environ.get("THOROUGH") or REAL_GPU)

_COLLECTIVES = (
    "test_collectives",
    "test_alltoall",
    "test_stream_counts",
    "test_rooted",
    "test_until",
    "test_partitioned",
)


def _everything(module, ranks):
    return True


def _what_mpi_affects(module, ranks):
    return ranks > 2 or module in ("test_matching", "test_failures", "test_sizes")


def _what_spans_two_nodes(module, ranks):
    return ranks > 2


def _what_a_transport_affects(module, ranks):
    return ranks > 1 and module not in ("test_grid", "test_misuse", "test_checkpoints")


def _what_a_vendor_affects(module, ranks):
    return ranks == 2 and module not in ("test_matching", "test_misuse", "test_sizes")


def _what_shares_one_gpu(module, ranks):
    """Ranks take turns on it, so each message costs a time slice."""
    return ranks <= 2 or module in (*_COLLECTIVES, "test_reductions", "test_halos", "test_mesh")


def _what_a_pair_sends(module, ranks):
    return ranks == 2 and module != "test_matching"


@dataclass(frozen=True)
class Configuration:
    name: str
    mpi: str
    transport: str  # what match must choose between nodes, or everywhere if there is one node
    environment: dict = field(default_factory=dict)
    stream: str = "host"
    ranks: int = 4  # a case that needs fewer runs on the first few
    takes: Callable = _everything  # given a case's module and rank count
    has_mlcc: bool = False  # on ctx.comm, so the proxy sends large messages in segments


PROXY = {"MPISTREAM_TRANSPORT": "proxy"}
SOCKETS = {"MPISTREAM_TRANSPORT": "ofi", "MPISTREAM_PROVIDER": "sockets"}
CXI = cxi_model.ENVIRONMENT | {"MPISTREAM_RANKS_PER_NODE": "1"}  # "auto" must find it
_PAIRS = {"MPISTREAM_RANKS_PER_NODE": "2"}


def _mixed(name, mpi, transport, environment):
    environment = environment | _PAIRS
    return Configuration(name, mpi, transport, environment, takes=_what_spans_two_nodes)


def _on_double(vendor, label, transport, environment, takes=_everything, **settings):
    environment = environment | gpu_double.environment(vendor, **settings)
    return Configuration(f"{vendor}-{label}", "mpich", transport, environment, vendor, takes=takes)


def _on_real_gpu(transport, environment, takes, ranks):
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    environment = environment | {"MPISTREAM_TEST_GPU": REAL_GPU, "PYTHONPATH": path}
    name = f"real-{transport}"
    return Configuration(name, "mpich", transport, environment, REAL_GPU, ranks, takes)


CONFIGURATIONS = [
    Configuration("mpich-shm", "mpich", "shm"),
    Configuration("openmpi-shm", "openmpi", "shm"),
    Configuration("mpich-proxy", "mpich", "proxy", PROXY),
    Configuration("openmpi-proxy", "openmpi", "proxy", PROXY, takes=_what_mpi_affects),
    Configuration("mpich-mlcc", "mpich", "proxy", PROXY, has_mlcc=True),
    Configuration("mpich-sockets", "mpich", "ofi", SOCKETS),
    Configuration("mpich-cxi", "mpich", "ofi", CXI),
    _mixed("mpich-mixed-proxy", "mpich", "proxy", {}),  # "auto", with no Slingshot to find
    _mixed("mpich-mixed-sockets", "mpich", "ofi", SOCKETS),
    _mixed("openmpi-mixed-cxi", "openmpi", "ofi", CXI),
    _on_double("cuda", "shm", "shm", {}, HARDWARE_QUEUES=1),
    _on_double("cuda", "proxy", "proxy", PROXY, _what_a_transport_affects),
    _on_double("cuda", "sockets", "ofi", SOCKETS, _what_a_transport_affects, CHECK_ACCESSES=0),
    _on_double("cuda", "cxi", "ofi", CXI, _what_a_transport_affects, IO_MEMORY=1),
    _on_double("cuda", "relayed-cxi", "ofi", CXI, _what_a_transport_affects, ARCHITECTURE="sm_80"),
    _on_double("hip", "shm", "shm", {}, _what_a_vendor_affects),
    _on_double("hip", "mixed-cxi", "ofi", CXI | _PAIRS, _what_spans_two_nodes),
]


_SLOW = ("test_life", "test_sizes", "test_buffers", "test_codecs")


def _pairs_and_collectives(*left_out):
    """The mixed rows have the rest on more ranks."""
    return lambda module, ranks: (
        module not in left_out and (ranks == 2 or module == "test_collectives")
    )


def _pairs(*left_out):
    return lambda module, ranks: ranks == 2 and module not in left_out


_IN_A_HURRY = {
    "openmpi-shm": _pairs_and_collectives(
        *_SLOW, "test_kernels", "test_reductions", "test_ordering", "test_misuse", "test_mesh"
    ),
    "mpich-proxy": _pairs(),
    "openmpi-proxy": _pairs(),
    "mpich-mlcc": lambda module, ranks: (
        (ranks, module) in ((2, "test_sizes"), (2, "test_alltoall"), (4, "test_alltoall"))
    ),
    "mpich-sockets": _pairs("test_buffers", "test_kernels", "test_misuse"),
    "mpich-cxi": _pairs("test_buffers", "test_kernels", "test_misuse"),
    "mpich-mixed-sockets": lambda module, ranks: ranks == 4 and module in _COLLECTIVES,
    "openmpi-mixed-cxi": lambda module, ranks: ranks == 4 and module != "test_life",
    "cuda-shm": lambda module, ranks: ranks != 3 or module == "test_reductions",
    "cuda-proxy": _pairs(*_SLOW, "test_matching"),
    "cuda-sockets": lambda module, ranks: (
        ranks == 2 and module in ("test_halos", "test_collectives")
    ),
    "cuda-cxi": _pairs(*_SLOW, "test_matching"),
    "cuda-relayed-cxi": lambda module, ranks: (
        ranks == 4 and module in (*_COLLECTIVES, "test_halos")
    ),
    "hip-shm": _pairs(*_SLOW, "test_reductions", "test_mesh"),
    "hip-mixed-cxi": lambda module, ranks: ranks == 4 and module in (*_COLLECTIVES, "test_halos"),
}


def is_essential(row, module, ranks):
    if module == "test_checkpoints" and not IS_THOROUGH:  # It depends on the MPI alone.
        return row.name.endswith("-shm")
    return IS_THOROUGH or _IN_A_HURRY.get(row.name, _everything)(module, ranks)


def _for_gpu_cases(row):
    return replace(row, name=f"gpu-{row.name}", ranks=2, takes=_everything)


def double_row(vendor, label, environment=None, **settings):
    """A row for cases of tests/gpu that need the double. A real GPU's run gets none."""
    row = _on_double(vendor, label, "shm", environment or {}, **settings)
    return [] if REAL_GPU else [_for_gpu_cases(row)]


DOUBLES = double_row("cuda", "shm") + double_row("hip", "shm")
GPUS = DOUBLES
# For cases that use `ctx.torch`. They are kept apart, as mpistream acts on a loaded torch.
TORCH_DOUBLE = double_row("cuda", "torch")
TORCH_GPUS = TORCH_DOUBLE


def _torch_on_one_queue(label, transport, environment, **settings):
    """All side streams share a hardware queue, so one that waits holds up the rest."""
    row = double_row("cuda", f"torch-{label}", environment, HARDWARE_QUEUES=1, **settings)
    return [replace(one, transport=transport, ranks=3) for one in row]


TORCH_PATHS = [
    *_torch_on_one_queue("ipc-and-cxi", "ofi", CXI | _PAIRS, IO_MEMORY=1),
    *_torch_on_one_queue("staged-and-proxy", "proxy", _PAIRS, PEER_ACCESS=0),
]
NETWORKED_GPUS = [
    _for_gpu_cases(row)
    for row in CONFIGURATIONS
    if row.name in ("cuda-proxy", "cuda-sockets", "cuda-cxi")
]
if REAL_GPU:
    CONFIGURATIONS = [
        _on_real_gpu("shm", {}, _what_shares_one_gpu, ranks=4),
        _on_real_gpu("proxy", PROXY, _what_a_pair_sends, ranks=2),
    ]
    GPUS, NETWORKED_GPUS = ([_for_gpu_cases(row)] for row in CONFIGURATIONS)
    TORCH_GPUS = [replace(GPUS[0], name="gpu-real-torch")]

if ON_INTEL:
    _INTEL = {"MPISTREAM_TEST_INTEL": "1"}  # or the ranks would not have these rows
    CONFIGURATIONS = [
        Configuration("intel-shm", "intel", "shm", _INTEL),
        Configuration("intel-proxy", "intel", "proxy", PROXY | _INTEL, takes=_what_mpi_affects),
    ]

# The model is there, but ctx.comm uses shm. So each case can open the NIC with its own settings.
IDLE_NIC = Configuration("mpich-nic", "mpich", "shm", cxi_model.ENVIRONMENT)
