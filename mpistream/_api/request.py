"""Persistent requests."""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from mpistream._arrays.buffers import Buffer
from mpistream._base.errors import Timeout, UsageError
from mpistream._base.native import address_of, c_string, check, ffi, lib, status_for
from mpistream._fastpath import RequestBase
from mpistream._queues import pending
from mpistream._requests.binding import Binding
from mpistream._requests.residual import restore
from mpistream._runtime import lifetime, settings
from mpistream._runtime.waiting import poll_until

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.calls import Agreement
    from mpistream._runtime.context import Context


class Request(RequestBase):
    """A send, a receive or a collective, which is matched once and started many times.

    It comes from one of the `*_init` methods.
    """

    def __init__(
        self, owner: Any, context: "Context", binding: Binding, name: str, sequence: int
    ) -> None:
        self._owner = owner  # the Comm, which must not be collected before its requests
        self._context, self._name = context, name
        self._routes: bytes | None = None  # as ms_request_routes gives them, once it is matched
        self._algorithm, self._residual = binding.algorithm, binding.residual
        self._comm_slot = binding.comm_slot
        self._needs_polling = self._comm_slot is not None  # whether to run `_rest_of_match`
        handle = binding.create_request(context, name, sequence)
        self._buffers = [one for one in binding.buffers if not (one.is_private or 0 in one.shape)]
        self._watches = {buffer.watch for buffer in self._buffers if buffer.watch}
        self._may_move = bool(self._watches)
        self._address = address_of(handle)
        # `record()` reads these on any thread, where the native request could be freed under it.
        self._thread, self._arrives_early = threading.get_ident(), False
        context.requests[id(self)] = self

    @property
    def transport(self) -> str | None:
        """What carries it: "shm", or a mixture such as "proxy+shm".

        It is "none" for a request that has no messages, and None before the match.
        """
        if self._routes is None:
            return None
        return (
            "+".join(sorted({transport for transport, _, _ in self._channels()} - {""})) or "none"
        )

    @property
    def algorithm(self) -> str | None:
        """The algorithm of a collective that has a choice of them."""
        return self._algorithm

    @property
    def handle(self) -> int:
        """What kernels pass to `pready`, `parrived` and `pwait`.

        Only a partitioned request has one, from its match until it is freed.
        """
        if handle := lib.ms_request_handle(self._handle()):
            return int(handle)
        raise UsageError(f"{self._name}: only a matched partitioned request has a handle")

    @property
    def residual(self) -> Any:
        """What a compressor with error feedback has yet to send; otherwise None.

        It is a flat float32 array with an element for each of `send`'s, and is all the compressor's
        state. Assigning an array copies its values in. That waits for queued work that uses
        it, as does reading it on the host.
        """
        if self._residual is not None and Buffer.on_host(self._residual):
            self._wait_for_residual()
        return self._residual

    @residual.setter
    def residual(self, values: Any) -> None:
        if self._residual is None:
            raise UsageError(f"{self._name} has no residual: it uses no error feedback")
        if values is not self._residual:  # `request.residual *= x` assigns the same array
            self._wait_for_residual()
            restore(self._residual, values)

    def explain(self) -> str:
        """A line for each of its messages: the transport, how the bytes travel, and why."""
        if not self._routes:
            return f"{self._name}: {'not matched' if self._routes is None else 'no messages'}"
        return "\n".join(
            f"{what}{name and ': '}{name}, as {why}" for name, what, why in self._channels()
        )

    def free(self) -> None:
        """Give up the request. It is local, safe to repeat, and lets enqueued work finish.

        After an abort or a failure, it returns only once nothing is writing its buffers.
        """
        if not self._address or lifetime.is_forked_child():
            return
        address, self._address = self._address, 0
        handle = ffi.cast("ms_request*", address)
        try:
            if not check(lib.ms_request_withdraw(handle)):
                self._await_last_write(handle)
        finally:
            self._address = address
            self._give_up()
            lifetime.collect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    @lifetime.finalizer
    def __del__(self) -> None:
        if self._give_up():
            lifetime.collect_in_finalizer()

    def __repr__(self) -> str:
        state = (self.transport or "not matched") if self._address else "freed"
        return f"<mpistream.Request: {self._name}, {state}>"

    def _await_last_write(self, handle: Any) -> None:
        timeout = settings.timeout_or_default()
        if not poll_until(lambda: check(lib.ms_request_withdraw(handle)), timeout):
            raise Timeout(
                f"{self._name}: a transfer that was given up is still writing its buffer "
                f"after {timeout:g} s (MPISTREAM_TIMEOUT)"
            )

    def _give_up(self) -> bool:
        """Returns whether there was anything to free."""
        address, self._address, self._comm_slot = self._address, 0, None
        if not address or lifetime.is_forked_child():
            return False
        self._buffers, self._watches = [], set()
        lib.ms_request_free(ffi.cast("ms_request*", address))
        return True

    def _check_open(self) -> None:
        if not self._address:
            raise UsageError(f"{self._name}: the request has been freed")

    def _handle(self) -> Any:
        self._check_open()
        return ffi.cast("ms_request*", self._address)

    def _check_memory(self) -> None:
        if self._watches and any(has_moved() for has_moved in self._watches):
            raise UsageError(
                f"{self._name}: an array has changed its memory or its shape since the request "
                "was made, as by `.double()`, `share_memory_()` or a resize; make a new request"
            )

    def _note_arrivals(self) -> None:
        if self._address:
            self._arrives_early = bool(lib.ms_request_arrives_early(self._handle()))

    def _wait_for_residual(self) -> None:
        if not pending.thread.recordings and not lib.ms_in_kernel():
            pending.wait_for(self._residual, "the residual")

    def _await(self, agreement: "Agreement") -> None:
        """Makes a collective's match wait for the ranks to agree on its arguments."""
        lib.ms_request_set_agreement(
            self._handle(), agreement.handle, lib.MS_SERIES_CALLS, agreement.number
        )
        if self._comm_slot is not None:
            self._context.private_comms.claim(agreement, self._comm_slot)

    def _rest_of_match(self) -> Iterator[None]:
        """Does the part of the match that the runtime cannot, and yields while it waits."""
        while self._comm_slot and not self._context.private_comms.grant(self._comm_slot):
            yield

    def _refuse_match(self, error: Exception) -> None:
        lib.ms_request_refuse(self._handle(), status_for(error), c_string(str(error)))

    def _finish_match(self) -> None:
        """Call this once the runtime has finished matching it. Raises if the match failed."""
        handle = self._handle()
        if self._routes is None:
            self._check_memory()
            check(lib.ms_request_test_match(handle))
            self._routes = ffi.string(lib.ms_request_routes(handle))
            self._note_arrivals()

    def _channels(self) -> list[list[str]]:
        lines = (self._routes or b"").decode(errors="replace").splitlines()
        return [line.split("\t", 2) for line in lines]


class TwoPhaseRequest(Request):
    """A request whose match goes on in Python, after the runtime has matched its first steps."""

    _refusal: Exception | None = None

    def _refuse_match(self, error: Exception) -> None:
        """The runtime may have matched those steps already, and they must not run alone."""
        self._refusal = error
        self._give_up()

    def _finish_match(self) -> None:
        if self._refusal is not None:
            raise self._refusal
        super()._finish_match()


def as_request(value: object, call: str) -> Request:
    if not isinstance(value, Request):
        hint = "; unpack it with *" if isinstance(value, list | tuple) else ""
        raise UsageError(f"{call} takes requests, not {type(value).__name__}{hint}")
    return value
