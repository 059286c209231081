"""Runs jobs in order, on a thread of its own or on one that would only wait for them."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent import futures
from typing import TypeAlias

Job: TypeAlias = "futures.Future[None]"

_SECONDS_BETWEEN_LOOKS = 0.02


class Worker:
    """A job's callbacks run after its turn has ended, so they may add jobs and wait for them."""

    def __init__(self, name: str) -> None:
        self._jobs: deque[tuple[Job, Callable[[], None]]] = deque()
        self._turn = threading.Lock()
        self._has_jobs = threading.Event()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def submit(self, call: Callable[[], None], job: "Job | None" = None) -> Job:
        job = job or futures.Future()
        self._jobs.append((job, call))
        self._has_jobs.set()
        return job

    def run(self, call: Callable[[], None]) -> None:
        """Runs a job after the earlier ones. Waking the thread costs more than a short job."""
        if self._turn.acquire(blocking=False):
            try:
                if not self._jobs:
                    return call()
            finally:
                self._turn.release()
        return self.finish(self.submit(call))

    def finish(self, job: Job) -> None:
        """Waits for a job, and raises its error."""
        while not job.done():
            if not (self._turn.acquire(blocking=False) and self._take_turn(unless_done=job)):
                futures.wait([job], _SECONDS_BETWEEN_LOOKS)
        job.result()

    def stop(self) -> None:
        """The thread ends once it has run the remaining jobs."""
        self._is_stopping = True
        self._has_jobs.set()

    def _take_turn(self, unless_done: "Job | None" = None) -> bool:
        """The caller has acquired the turn. Returns whether a job ran."""
        try:
            if not self._jobs or (unless_done and (unless_done.running() or unless_done.done())):
                return False
            job, call = self._jobs.popleft()
            job.set_running_or_notify_cancel()
            error = None
            try:
                call()
            except BaseException as cause:
                error = cause
        finally:
            self._turn.release()
        if error is None:
            job.set_result(None)
            return True
        job.set_exception(error)
        if not isinstance(error, Exception):
            raise error  # Ctrl-C is for this thread, whoever waits for the job.
        return True

    def _serve(self) -> None:
        while self._jobs or not self._is_stopping:
            self._has_jobs.wait()
            self._has_jobs.clear()
            while self._jobs:
                self._turn.acquire()
                self._take_turn()
