"""Stream-triggered MPI: match persistent requests once, then start and wait inside a stream."""

# In a checkout this folder shadows the installed package, which holds the compiled modules.
__path__ = __import__("pkgutil").extend_path(__path__, __name__)

from mpistream import compression, fast, schedules
from mpistream._api.alltoallv_request import AlltoallvRequest
from mpistream._api.comm import Comm
from mpistream._api.event import Event
from mpistream._api.graph import Graph
from mpistream._api.grid import Grid
from mpistream._api.include import get_include
from mpistream._api.matching import Matching, imatch, match
from mpistream._api.mesh import Mesh
from mpistream._api.queue import Queue
from mpistream._api.request import Request
from mpistream._api.select_gpu import select_gpu
from mpistream._api.stats import Stats
from mpistream._base.errors import Error, MatchError, PeerError, Timeout, TransportError, UsageError
from mpistream._runtime.sharing import MLCC
from mpistream._version import __version__

__all__ = [
    "MLCC",
    "AlltoallvRequest",
    "Comm",
    "Error",
    "Event",
    "Graph",
    "Grid",
    "MatchError",
    "Matching",
    "Mesh",
    "PeerError",
    "Queue",
    "Request",
    "Stats",
    "Timeout",
    "TransportError",
    "UsageError",
    "__version__",
    "compression",
    "fast",
    "get_include",
    "imatch",
    "match",
    "schedules",
    "select_gpu",
]
