"""The built-in machines. Each figure says where it comes from: fitted, published or assumed."""

from functools import cache
from typing import NamedTuple

from mpistream._tools.model import calibration
from mpistream._tools.model.system import System
from mpistream.patterns.cost import GPU


class _Specification(NamedTuple):
    source: str
    ranks_per_node: int
    nics_per_node: int
    intra_bandwidth: float | None
    pair_bandwidth: float
    inter_bandwidth: float | None  # None means Slingshot 11, as fitted on Frontier.
    memory_bandwidth: float


_FAST = "the testbeds of arXiv 2505.09764"
_SPECIFICATIONS = {
    # An MI250X is two GPUs. Their links give 50 to 200 GB/s, and not every pair has one.
    "frontier": _Specification("OLCF's Frontier User Guide", 8, 4, None, 50e9, None, 1.6e12),
    "perlmutter": _Specification("NERSC's documentation", 4, 4, 300e9, 100e9, None, 1.555e12),
    # H200s are linked through a switch, and MI300Xs in a full mesh.
    "h200": _Specification(_FAST, 8, 8, 450e9, 450e9, 50e9, 4.8e12),
    "mi300x": _Specification(_FAST, 8, 8, 448e9, 448e9 / 7, 12.5e9, 5.3e12),
}
NAMES = tuple(_SPECIFICATIONS)

_ROUND = "assumed: the dispatcher's round figure"
_FRONTIERS = "assumed: Frontier's"


def _published(specification: _Specification) -> dict[str, float]:
    figures = specification._asdict()
    del figures["source"], figures["memory_bandwidth"]
    return {key: value for key, value in figures.items() if value is not None}


def _frontier() -> System:
    specification = _SPECIFICATIONS["frontier"]
    published = _published(specification)
    unfitted = vars(GPU) | published | {"life_rate": 0.0, "life_overhead": 0.0}
    origins = (
        dict.fromkeys(unfitted, _ROUND)
        | dict.fromkeys(published, f"published: {specification.source}")
        | dict.fromkeys(("inter_latency", "inter_bandwidth"), "fitted: the published ping-pong")
        | dict.fromkeys(("life_rate", "life_overhead"), "fitted: MPI Advance's published Life")
        | {"handshake": "assumed: one more inter_latency"}
    )
    return calibration.fitted(System.of("frontier", unfitted, origins))


@cache
def built_in(name: str) -> System:
    """A figure that is not published for a machine is taken from Frontier."""
    if name == "frontier":
        return _frontier()
    frontier, specification = built_in("frontier"), _SPECIFICATIONS[name]
    scale = specification.memory_bandwidth / _SPECIFICATIONS["frontier"].memory_bandwidth
    figures = {key: frontier.figure(key) for key in frontier.origins}
    scaled = {key: scale * figures[key] for key in ("copy_rate", "reduce_rate", "life_rate")}
    published = _published(specification)
    origins = (
        dict.fromkeys(figures, _FRONTIERS)
        | dict.fromkeys(scaled, f"{_FRONTIERS}, scaled by the memory's bandwidth")
        | dict.fromkeys(published, f"published: {specification.source}")
    )
    return System.of(name, figures | scaled | published, origins)
