"""Checks that all ranks made the same collective call, with one nonblocking all-reduce.

A rank's statement is cut into words, and each word is prefixed with the statement's hash. The
maximum then yields one whole statement and the minimum another, whatever the number of ranks, so
every rank can name both sides of a disagreement.
"""

import hashlib
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from mpistream._base.errors import Error, MatchError, PeerError, TransportError, UsageError
from mpistream._runtime.mpi import MPI

_WORDS = 256
_TEXT_BYTES = 4 * (_WORDS - 1)
_FAILED = 1 << 30  # above every hash, so that the maximum finds a failure
_ERRORS = {error.__name__: error for error in (UsageError, MatchError, TransportError)}

Words = npt.NDArray[np.int64]


def _encode(rank: int, statement: str, has_failed: bool) -> Words:
    text = statement.encode(errors="replace")
    digest = int.from_bytes(hashlib.blake2b(text, digest_size=4).digest()) % _FAILED
    payload = np.frombuffer(text[:_TEXT_BYTES].ljust(_TEXT_BYTES, b"\0"), "<u4")
    words = np.append(rank, payload).astype(np.int64)
    return words | (digest + _FAILED * has_failed) << 32


def _decode(words: Words) -> tuple[int, int, str]:
    """The hash, the rank and the statement."""
    payload = words.astype("<u4")
    text = payload[1:].tobytes().rstrip(b"\0").decode(errors="replace")
    return int(words[0] >> 32), int(payload[0]), text


class Agreement:
    """States what this rank is doing, or the exception that stopped it, to all the others.

    `check_peers(number)` raises PeerError if some rank will never take part.
    """

    def __init__(
        self,
        comm: MPI.Comm,
        statement: str | Exception,
        number: int,
        check_peers: Callable[[int], None],
    ) -> None:
        self.number = number  # among the communicator's collective calls
        self._check_peers = check_peers
        has_failed = isinstance(statement, Exception)
        text = f"{type(statement).__name__} {statement}" if has_failed else str(statement)
        self._subject = text
        words = _encode(comm.rank, text, has_failed)
        self._words = np.stack([words, -words])
        self._request = comm.Iallreduce(MPI.IN_PLACE, [self._words, MPI.INT64_T], MPI.MAX)

    def is_over(self) -> bool:
        return not self._request or self._request.Test()

    def has_arrived(self) -> bool:
        """Like `is_over`, but raises PeerError if it never will be."""
        if self.is_over():
            return True
        try:
            self._check_peers(self.number)
        except PeerError as error:
            raise PeerError(f"{self._subject}: {error}") from None
        return False

    def objection(self) -> Error | None:
        """Once it has arrived: another rank's failure, or a disagreement."""
        high, high_rank, high_text = _decode(self._words[0])
        low, low_rank, low_text = _decode(-self._words[1])
        if high >= _FAILED:
            kind, _, message = high_text.partition(" ")
            return _ERRORS.get(kind, Error)(f"on rank {high_rank}: {message}")
        if high == low:
            return None
        sides = sorted([(high_rank, high_text), (low_rank, low_text)])
        return MatchError(
            "the ranks disagree: " + ", but ".join(f"rank {r} has {text}" for r, text in sides)
        )
