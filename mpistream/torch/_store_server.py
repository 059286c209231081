"""The keys of torch's store, which a thread of rank 0 holds and serves over MPI."""

import time
from typing import TYPE_CHECKING, Any, NamedTuple

from mpistream._base.errors import PeerError

if TYPE_CHECKING:
    from mpistream._runtime.context import Context

QUESTION, ANSWER = 0x5701, 0x5702  # These are MPI tags.

# MPI's own wait would spin on a core for the whole training.
_SHORTEST_SLEEP, _LONGEST_SLEEP = 0.0001, 0.02


class _Wait(NamedTuple):
    keys: list[str]
    wants_value: bool


class Server:
    """Answers `(number, operation, arguments)` with `(number, result or exception)`."""

    def __init__(self, context: "Context") -> None:
        self._context = context
        self._values: dict[str, bytes] = {}
        # The key is the rank and its question's number.
        self._waits: dict[tuple[int, int], _Wait] = {}
        self._gone: set[int] = set()

    def run(self) -> None:
        """Serves until every rank has left, as groups without rank 0 may outlast its program."""
        from mpistream._runtime.mpi import MPI

        mpi, status, sleep = self._context.mpi, MPI.Status(), _SHORTEST_SLEEP
        size = mpi.size
        while len(self._gone) < size and self._context.handle is not None:
            if message := mpi.improbe(tag=QUESTION, status=status):
                self._take(status.source, *message.recv())
                self._fail_hopeless_waits(size)
                sleep = _SHORTEST_SLEEP
            else:
                time.sleep(sleep)
                sleep = min(1.5 * sleep, _LONGEST_SLEEP)

    def _take(self, rank: int, number: int, operation: str, arguments: tuple[Any, ...]) -> None:
        if operation == "withdraw":
            self._waits.pop((rank, number), None)
        elif operation in ("get", "wait"):
            self._waits[rank, number] = _Wait(list(arguments), wants_value=operation == "get")
            self._end_waits([(rank, number)])
        elif operation == "leave":
            self._gone.add(rank)
            self._waits = {who: wait for who, wait in self._waits.items() if who[0] != rank}
            self._answer(rank, number, None)
        else:
            count = len(self._values)
            try:
                result = getattr(self, f"_{operation}")(*arguments)
            except ValueError as error:
                result = error
            self._answer(rank, number, result)
            if len(self._values) > count:
                self._end_waits(list(self._waits))

    def _answer(self, rank: int, number: int, result: object) -> None:
        self._context.mpi.send((number, result), rank, ANSWER)

    def _end_waits(self, candidates: list[tuple[int, int]]) -> None:
        for who in candidates:
            keys, wants_value = self._waits[who]
            if self._check(*keys):
                del self._waits[who]
                self._answer(*who, self._values[keys[0]] if wants_value else None)

    def _fail_hopeless_waits(self, size: int) -> None:
        """Nobody is left to set a key once each rank has gone or is waiting."""
        if not self._gone or len(self._gone | {rank for rank, _ in self._waits}) < size:
            return
        while self._waits:
            who, wait = self._waits.popitem()
            missing = next(key for key in wait.keys if key not in self._values)
            problem = (
                f"rank {min(self._gone)} has ended while the others wait for {missing!r} in "
                "torch's store; every rank of a new group must take part in making it"
            )
            self._answer(*who, PeerError(problem))

    def _set(self, key: str, value: bytes) -> None:
        self._values[key] = value

    def _add(self, key: str, amount: int) -> int:
        total = int(self._values.get(key, 0)) + amount
        self._values[key] = b"%d" % total
        return total

    def _compare_set(self, key: str, expected: bytes, desired: bytes) -> bytes:
        if self._values.get(key, b"") == expected:
            self._values[key] = desired
        return self._values.get(key, expected)

    def _check(self, *keys: str) -> bool:
        return all(key in self._values for key in keys)

    def _delete(self, key: str) -> bool:
        return self._values.pop(key, None) is not None

    def _count(self) -> int:
        return len(self._values)
