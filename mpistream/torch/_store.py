"""The store in which torch's groups find each other, over MPI, so that it needs no port."""

import itertools
import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from mpistream._api.comm import Comm
from mpistream._base.errors import Error, UsageError
from mpistream._runtime import lifetime
from mpistream._runtime.waiting import poll_until
from mpistream.torch._store_server import ANSWER, QUESTION, Server

_PATIENCE_IN_LEAVING = timedelta(seconds=5)


def _as_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


class MpiStore(dist.Store):  # type: ignore[misc]
    """The constructor is collective. The store is thread-safe, as NCCL's threads use it."""

    def __init__(self, comm: Comm) -> None:
        super().__init__()
        # A rank waits at exit until all have freed their Comms. The user cannot free this private
        # one, so rank 0 serves for as long as any rank can ask.
        self.comm = Comm(comm._open_context().mpi, transport="proxy")
        self._context = self.comm._open_context()
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._answers: dict[int, Any] = {}
        self._is_leaving = self._has_left = False
        if comm.rank == 0:
            server = Server(self._context)
            threading.Thread(target=server.run, name="ms-torch-store", daemon=True).start()

    def set(self, key: str, value: str | bytes) -> None:
        self._ask("set", key, _as_bytes(value))

    def get(self, key: str) -> bytes:
        return bytes(self._ask("get", key))

    def add(self, key: str, amount: int) -> int:
        return int(self._ask("add", key, amount))

    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        return bytes(self._ask("compare_set", key, _as_bytes(expected), _as_bytes(desired)))

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        self._ask("wait", *keys, timeout=timeout)

    def check(self, keys: Sequence[str]) -> bool:
        try:
            return bool(self._ask("check", *keys))
        except UsageError:
            if not self._is_leaving:
                raise
            return False  # NCCL's monitor goes on asking until the process ends.

    def delete_key(self, key: str) -> bool:
        return bool(self._ask("delete", key))

    def num_keys(self) -> int:
        return int(self._ask("count"))

    def clone(self) -> "MpiStore":
        return self

    deleteKey, getNumKeys = delete_key, num_keys  # Torch's C++ uses these names.

    def leave(self) -> None:
        """Tells rank 0 that this rank will set no more keys. It is safe to repeat."""
        if self._is_leaving or lifetime.is_forked_child():
            return
        with suppress(Error, dist.DistStoreError):  # The job is failing, and will say why.
            self._ask("leave", timeout=_PATIENCE_IN_LEAVING)
        with self._lock:
            self._has_left = True
        self.comm.free()

    def _ask(self, operation: str, *arguments: object, timeout: timedelta | None = None) -> Any:
        if lifetime.is_forked_child():
            raise UsageError("a forked child cannot use its parent's process group")
        seconds = (self.timeout if timeout is None else timeout).total_seconds() or math.inf
        with self._lock:
            self._check_open(not self._is_leaving)
            self._is_leaving = operation == "leave"
            number = next(self._numbers)
            sending = self._context.mpi.isend((number, operation, arguments), 0, QUESTION)

        def is_answered() -> bool:
            with self._lock:
                self._check_open(not self._has_left)
                self._receive()
                return number in self._answers and sending.Test()

        try:
            if not poll_until(is_answered, seconds, yield_seconds=0):
                keys = ", ".join(repr(key) for key in arguments if isinstance(key, str))
                raise dist.DistStoreError(
                    f"torch's store timed out after {seconds:g} s in {operation}({keys})"
                )
        except BaseException:
            lifetime.keep_for_ever(sending)
            self._withdraw(number)
            raise
        if isinstance(answer := self._answers.pop(number), Exception):
            raise answer
        return answer

    def _check_open(self, is_open: bool) -> None:
        if not is_open:
            raise UsageError("the process group has been replaced, or MPI has been finalized")

    def _receive(self) -> None:
        while message := self._context.mpi.improbe(0, ANSWER):
            number, answer = message.recv()
            self._answers[number] = answer

    def _withdraw(self, number: int) -> None:
        """Cancels a question, so that rank 0 does not count this rank as still waiting."""
        with self._lock:
            if not self._is_leaving:
                sending = self._context.mpi.isend((number, "withdraw", ()), 0, QUESTION)
                lifetime.keep_for_ever(sending)
