"""All that a group owns. Threads refer to this, so that the group itself can be collected."""

import threading
from datetime import timedelta

from mpistream._api.comm import Comm
from mpistream._runtime import lifetime
from mpistream.torch._backend.engine import Engine
from mpistream.torch._backend.health import Health
from mpistream.torch._backend.messages import Messages

open_groups: set["Resources"] = set()


class Resources:
    """The constructor is collective."""

    def __init__(self, comm: Comm, timeout: timedelta) -> None:
        self.health = Health(comm, timeout.total_seconds())
        self.messages = Messages(comm, self.health)
        self.engine = Engine(comm, self.health, self.messages.drain)
        self._closing = threading.Lock()  # The program's end must wait for another thread's close.
        open_groups.add(self)

    def close(self, why: str, is_abrupt: bool = False) -> None:
        """It is local, and safe to repeat. It raises a GPU's failure that no call has raised."""
        if lifetime.is_forked_child():
            return
        if is_abrupt:
            self.health.end(why)  # This also ends the waits of another thread's close.
        with self._closing:
            if self not in open_groups:
                return
            try:
                if not is_abrupt:
                    self.messages.drain(is_last=True)
                    self.engine.drain_for_last_time()
            finally:
                self.health.end(why)
                self.engine.stop()
                self.messages.stop()
                self.health.free()
                open_groups.remove(self)
