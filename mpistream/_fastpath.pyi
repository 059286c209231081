from collections import deque
from collections.abc import Callable
from typing import Any

from mpistream._api.event import Event
from mpistream._api.request import Request

known_kernels: dict[Any, tuple[int, dict[bytes, tuple[int, bytearray]]]]

def bind(array: type, scalar: type, /, *calls: int) -> tuple[int, int]: ...
def numba_frame(
    function: int, counted: int, /, *args: object
) -> tuple[bytes, bytes, int, int] | None: ...
def release_kernels(kernels: deque[Any], retired: int, /) -> None: ...

class RequestBase:
    _address: int
    _may_move: bool

class QueueBase:
    _address: int
    _holds_objects: bool
    _kernels: deque[Any]
    def enqueue(self, *requests: Request) -> None: ...
    def enqueue_start(self, *requests: Request) -> None: ...
    def enqueue_wait(self, *requests: Request | Event) -> None: ...
    def enqueue_kernel(self, fn: Callable[..., object], *args: Any, **kwargs: Any) -> None: ...
    def synchronize(self, timeout: float | None = None) -> None: ...
