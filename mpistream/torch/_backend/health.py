"""A group's time-out, its queues, and the failure that ends them all."""

import os
import threading
import time
from contextlib import suppress
from typing import Any

from mpistream._api.comm import Comm
from mpistream._api.queue import Queue
from mpistream._base.errors import Error, UsageError
from mpistream._base.native import lib
from mpistream._runtime import lifetime, settings
from mpistream.torch._backend.errors import for_torch
from mpistream.torch._backend.staging import TimedQueue

_SECONDS_BETWEEN_ANSWERS = 0.1


class Health:
    def __init__(self, comm: Comm, timeout: float) -> None:
        self.failure: Error | None = None
        self.is_reported = False  # It says whether the program has been given the failure.
        self.has_run_ahead = False  # of a GPU, whose failure no wait need have raised
        self._comm = comm
        self._queues: list[Queue] = []
        self._lock = threading.Lock()
        self.set_timeout(timeout)

    def set_timeout(self, seconds: float) -> None:
        """It applies to later queues. MPISTREAM_TIMEOUT shortens it only if it is set."""
        is_set = os.environ.get("MPISTREAM_TIMEOUT")
        self.timeout = min(seconds, settings.timeout()) if is_set else seconds

    def new_queue(self, stream: Any = None) -> Queue:
        with self._lock:
            self.check()
            self._queues.append(TimedQueue(self.timeout, stream))
            return self._queues[-1]

    def retire(self, queue: Queue) -> None:
        with self._lock:
            self._queues.remove(queue)
        queue.free()

    def check(self) -> None:
        if lifetime.is_forked_child():
            raise UsageError("a forked child cannot use its parent's process group")
        if self.failure is not None:
            raise type(self.failure)(*self.failure.args)

    def report(self, error: BaseException) -> BaseException:
        """Returns what to give the program."""
        self.is_reported = self.failure is not None
        return for_torch(error)

    def fail(self, cause: BaseException, call: str) -> BaseException:
        """Ends every wait of this rank, and of the peers that need it. Returns what to raise."""
        with self._lock:
            if self.failure is not None:  # That is what has interrupted this call.
                return self.failure if isinstance(cause, Exception) else cause
            if isinstance(cause, Error):
                why = str(cause).replace("(MPISTREAM_TIMEOUT)", "(the timeout of its group)")
                cause = type(cause)(f"{call}: {why}")
            failure = cause if isinstance(cause, Error) else Error(f"{call} ended in {cause!r}")
            self.failure = type(failure)(*failure.args)  # A traceback would keep tensors alive.
            self._stop(f"has failed, with {type(failure).__name__}: {failure}")
            return cause

    def end(self, why: str) -> None:
        """Refuses later calls, and gives up the work that is left."""
        with self._lock:
            if self.failure is None:
                self.failure = UsageError(f"the process group {why}")
                self._stop(f"has left: its process group {why}")

    def free(self) -> None:
        """Call it after `end`, once no thread is using the group."""
        while self._queues:
            self._queues.pop().free()
        self._comm.free()

    def _stop(self, why: str) -> None:
        if (context := self._comm._context) is not None and context.handle is not None:
            context.leave(why[:400])
            for queue in self._queues:
                queue.abort()
            with suppress(RuntimeError):  # No thread may start at exit, where the main one polls.
                threading.Thread(target=_answer_peers, args=[context], daemon=True).start()


def _answer_peers(context: lifetime.OpenContext) -> None:
    """Refuses their matches, by which one that waits for a message learns that this rank left."""
    while True:
        with lifetime.held_open(context) as handle:
            if handle is None or lib.ms_comm_poll(handle):
                return
        time.sleep(_SECONDS_BETWEEN_ANSWERS)
