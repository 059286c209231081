"""Runs one group's collectives in the order of their calls.

On the host, a call is a job: a roll call, and then the pieces. On a GPU the caller enqueues the
pieces in a side stream, and only the roll call is a job, so that the host does not wait for it.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import torch

from mpistream._api.comm import Comm
from mpistream._base.errors import Error, MatchError, UsageError
from mpistream._base.native import lib
from mpistream.torch._backend.health import Health
from mpistream.torch._backend.messages import make_way
from mpistream.torch._backend.roll_call import Name, RollCall, text_of
from mpistream.torch._backend.staging import Staging
from mpistream.torch._backend.tensors import HOST, refuse_capture
from mpistream.torch._backend.work import CollectiveWork, GpuWork, Work, this_thread, wait_briefly
from mpistream.torch._backend.worker import Job, Worker
from mpistream.torch._side_stream import SideStream

# The staging buffer's size. Within a node, a piece should stay in the cache between its copies. On
# a network or a GPU, it should be long enough to hide the latency of each piece.
_ON_A_NODE, _ON_A_NETWORK, _ON_A_GPU = 1 << 20, 16 << 20, 64 << 20
_LEAST_BYTES_A_RANK = 32 << 10
_LEAST_BUDGET, _BUFFERS_IN_A_BUDGET = 256 << 20, 16


@dataclass(slots=True)
class Call:
    name: Name  # All ranks must give the same.
    body: Callable[[Staging], None] | None = None
    results: Sequence[torch.Tensor] = ()
    inputs: Sequence[torch.Tensor] = ()
    most: list[int] = field(default_factory=list)  # The roll call takes these numbers' maxima.
    timeout: float | None = None


class Engine:
    """The constructor is collective."""

    def __init__(self, comm: Comm, health: Health, drain_messages: Callable[[], None]) -> None:
        self._comm, self._health, self._drain_messages = comm, health, drain_messages
        self._queue = health.new_queue()
        self._roll_call = RollCall(comm)
        self._stagings: dict[torch.device, Staging] = {}
        self._side_streams: dict[torch.device, SideStream] = {}
        self._launching = threading.RLock()  # Autograd calls from a thread of its own.
        self._worker = Worker("ms-torch-group")

    def start(self, call: Call, device: torch.device, is_async: bool) -> Work:
        self.check()
        if device.type == "cuda":
            return self._launch(call, device, is_async)
        if is_async and not this_thread.callbacks:  # A callback may hold the worker's thread.
            job = self._worker.submit(partial(self._run, call))
            return CollectiveWork(call.results, job, partial(self._finish, job))
        self._worker.run(partial(self._run, call))
        return Work(call.results)

    def refuse(self, error: Exception) -> None:
        """Answers the roll call with an error, so that the other ranks raise it too."""
        if self._health.failure is None:
            self._worker.submit(partial(self._answer, Call(("a call",)), UsageError(str(error))))

    def check(self) -> None:
        """Raises a failure that is known, without waiting."""
        self._health.check()
        for device in self._side_streams:
            if lib.ms_queue_has_failed(self._stagings[device].queue._stream.handle):
                self.drain()

    def drain(self) -> None:
        """Waits for every call so far, also on the GPUs."""
        self._worker.run(self._await_gpus)  # A roll call's error comes first, as it says more.

    def drain_for_last_time(self) -> None:
        """Raises only a GPU's failure that no call has raised. On the host, `wait` raises them."""
        try:
            self.drain()
        except Error:
            if self._health.has_run_ahead and not self._health.is_reported:
                raise

    def renew_queue(self) -> None:
        """Makes the roll calls, which are what waits for a late rank, use the new time-out."""

        def renew() -> None:
            old, self._queue = self._queue, self._health.new_queue()
            self._health.retire(old)
            if staging := self._stagings.get(HOST):
                staging.queue = self._queue

        self._worker.run(renew)

    def stop(self) -> None:
        """Call it once the group has ended, so that its remaining jobs fail at once."""
        with self._launching:
            self._worker.run(lambda: None)
            self._worker.stop()
            self._stagings.clear()
            self._side_streams.clear()

    def _known_failure(self) -> BaseException | None:
        try:
            self.check()
        except Error as error:
            return self._health.report(error)
        return None

    def _finish(self, job: Job, seconds: float | None) -> None:
        try:
            self._worker.finish(job) if seconds is None else wait_briefly(job, seconds)
        except Error as error:
            raise self._health.report(error) from None

    def _await_gpus(self) -> None:
        if self._health.has_run_ahead:
            self._drain_messages()
        self._health.check()
        try:
            for device in list(self._side_streams):
                self._stagings[device].queue.synchronize()
        except BaseException as error:
            raise self._health.fail(error, "a collective on the GPU") from None

    def _answer(
        self, call: Call, error: Exception | None = None, is_launched: bool = False
    ) -> None:
        """A disagreement leaves the group usable, unless a GPU has already begun the call."""
        self._health.check()
        is_harmless = False
        try:
            name = None if error else call.name
            if not self._roll_call.is_unanimous(self._queue, name, call.most, call.timeout):
                is_harmless = not is_launched
                self._roll_call.explain(error or call.name)
        except BaseException as cause:
            if is_harmless and isinstance(cause, MatchError | UsageError):
                raise
            raise self._health.fail(cause, text_of(call.name)) from None

    def _run(self, call: Call) -> None:
        self._answer(call)
        if call.body is None:
            self._await_gpus()  # As with NCCL, a barrier is also the end of earlier GPU work.
            return
        try:
            call.body(self._stagings.get(HOST) or self._add_staging(HOST))
        except BaseException as error:
            raise self._health.fail(error, text_of(call.name)) from None

    def _launch(self, call: Call, device: torch.device, is_async: bool) -> Work:
        assert call.body is not None
        with self._launching, torch.cuda.device(device):
            refuse_capture()
            self._health.has_run_ahead = True
            roll_call = self._worker.submit(partial(self._answer, call, is_launched=True))
            try:
                staging = self._stagings.get(device) or self._add_staging(device)
                staging.meet_peers = partial(self._worker.finish, roll_call)
                make_way(lambda: is_async or roll_call.done())  # The roll call has a time-out.
                side = self._side_streams[device]
                side.follow_caller()
                with torch.cuda.stream(side.stream):
                    call.body(staging)
            except BaseException as error:
                if isinstance(error, Error):
                    with suppress(Error):
                        self._worker.finish(roll_call)  # Its error says more.
                raise self._health.fail(error, text_of(call.name)) from None
            if is_async:  # Otherwise the caller's stream waits before it can reuse their memory.
                for tensor in (*call.inputs, *call.results):
                    for part in (
                        (tensor._indices(), tensor._values()) if tensor.is_sparse else [tensor]
                    ):
                        part.record_stream(side.stream)
            work = GpuWork(call.results, side.stream, self._known_failure)
        if not is_async:
            work.wait()
        return work

    def _add_staging(self, device: torch.device) -> Staging:
        side = None if device == HOST else SideStream(device)
        if side is not None:
            queue, capacity = self._health.new_queue(side.stream), _ON_A_GPU
        else:
            is_one_node = self._comm._open_context().topology.nodes == 1
            queue, capacity = self._queue, _ON_A_NODE if is_one_node else _ON_A_NETWORK
        capacity = max(capacity, _LEAST_BYTES_A_RANK * self._comm.size)
        budget = max(_LEAST_BUDGET, _BUFFERS_IN_A_BUDGET * capacity)
        staging = self._stagings[device] = Staging(self._comm, queue, device, capacity, budget)
        if side is not None:
            self._side_streams = self._side_streams | {device: side}  # Other threads iterate it.
        return staging
