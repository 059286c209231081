"""The environment variables. Each is read when the object that it affects is made.

MPISTREAM_TRANSPORT       Comm's default transport: auto, shm, ofi or proxy.
MPISTREAM_RANKS_PER_NODE  Comm's default ranks_per_node.
MPISTREAM_TIMEOUT         Seconds before a stuck match or wait fails; 600, or "inf" for never.
MPISTREAM_TUNING          A model from `mpistream tune`, which chooses collectives' algorithms.
MPISTREAM_CHECK           1 looks for broken ready promises and send buffers changed in flight.
MPISTREAM_TRACE           A folder in which each rank records a timeline, for `mpistream report`.
MPISTREAM_GPU_IPC         0 stages messages between a node's GPUs through host memory.
MPISTREAM_PROVIDER        The libfabric provider of transport="ofi": cxi, or sockets for tests.
MPISTREAM_NIC             The NIC, in place of the nearest. Of a list, local rank i takes the i-th.
MPISTREAM_TRAFFIC_CLASS   On Slingshot: best_effort, low_latency, dedicated_access or bulk_data.
"""

import os
from pathlib import Path

from mpistream._base.arguments import integer
from mpistream._base.errors import UsageError

TRANSPORTS = ("auto", "shm", "ofi", "proxy")
TRAFFIC_CLASSES = ("best_effort", "low_latency", "dedicated_access", "bulk_data")
DEFAULT_TIMEOUT = 600.0


def _read(name: str) -> str | None:
    return os.environ.get(f"MPISTREAM_{name}", "").strip() or None


def timeout() -> float:
    text = _read("TIMEOUT")
    if text is None:
        return DEFAULT_TIMEOUT
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise UsageError(f"MPISTREAM_TIMEOUT must be a positive number of seconds, not {text!r}")


def timeout_or_default() -> float:
    """For waits that must go ahead, such as the one that reports a bad MPISTREAM_TIMEOUT."""
    try:
        return timeout()
    except UsageError:
        return DEFAULT_TIMEOUT


def transport(argument: object) -> str:
    name = "transport"
    if argument in ("auto", None):
        name, argument = "MPISTREAM_TRANSPORT", (_read("TRANSPORT") or "auto").lower()
    if argument not in TRANSPORTS:
        raise UsageError(f"{name} must be one of {', '.join(TRANSPORTS)}, not {argument!r}")
    return str(argument)


def ranks_per_node(argument: object) -> int | None:
    if argument is not None:
        return integer("ranks_per_node", argument, 1)
    text = _read("RANKS_PER_NODE")
    if text is None:
        return None
    return integer("MPISTREAM_RANKS_PER_NODE", int(text) if text.isdecimal() else text, 1)


def tuning() -> Path | None:
    text = _read("TUNING")
    return None if text is None else Path(os.path.expanduser(text))


def trace() -> str | None:
    text = _read("TRACE")
    return text and os.path.expanduser(text)


def provider() -> str:
    return (_read("PROVIDER") or "cxi").lower()


def nic(local_rank: int) -> str | None:
    names = (_read("NIC") or "").replace(",", " ").split()
    return names[local_rank % len(names)] if names else None


def traffic_class() -> str:
    name = (_read("TRAFFIC_CLASS") or "").lower()
    if name and name not in TRAFFIC_CLASSES:
        raise UsageError(
            f"MPISTREAM_TRAFFIC_CLASS must be one of {', '.join(TRAFFIC_CLASSES)}, not {name!r}"
        )
    return name


def _switch(name: str, default: str) -> bool:
    text = _read(name) or default
    if text not in ("0", "1"):
        raise UsageError(f"MPISTREAM_{name} must be 0 or 1, not {text!r}")
    return text == "1"


def gpu_ipc() -> bool:
    return _switch("GPU_IPC", "1")


def checks() -> bool:
    return _switch("CHECK", "0")
