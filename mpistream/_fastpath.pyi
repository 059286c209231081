from mpistream._api.event import Event
from mpistream._api.request import Request

def bind(
    both: int, start: int, wait: int, wait_all: int, synchronize: int, has_leases: int, /
) -> None: ...

class RequestBase:
    _address: int
    _may_move: bool

class QueueBase:
    _address: int
    _holds_objects: bool
    def enqueue(self, *requests: Request) -> None: ...
    def enqueue_start(self, *requests: Request) -> None: ...
    def enqueue_wait(self, *requests: Request | Event) -> None: ...
    def synchronize(self, timeout: float | None = None) -> None: ...
