"""Points in a queue that the host or another queue can wait for."""

import math

from mpistream._base.arguments import seconds
from mpistream._queues.stream import Stream


class Event:
    """Stands for the work that was on a queue when `Queue.enqueue_event` was called."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._ticket = stream.ticket()

    def test(self) -> bool:
        """Whether that work has run. Raises the queue's failure if it never will."""
        return self._stream.reach(self._ticket, 0.0)

    def wait(self, timeout: float | None = None) -> None:
        """Block until that work has run, or raise Timeout. It may be called again."""
        limit = math.inf if timeout is None else seconds("timeout", timeout)
        self._stream.wait(self._ticket, limit, "the wait for an event")
