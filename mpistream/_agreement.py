"""Checks that all ranks made the same collective call, with one nonblocking all-reduce.

A rank's statement is cut into words, and each word is prefixed with the statement's hash. The
maximum then yields one whole statement and the minimum another, whatever the number of ranks, so
every rank can name both sides of a disagreement.
"""

import hashlib

import numpy as np
import numpy.typing as npt

from mpistream._errors import Error, MatchError, TransportError, UsageError
from mpistream._mpi import MPI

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
    """States what this rank is doing, or the exception that stopped it, to all the others."""

    def __init__(self, comm: MPI.Comm, statement: str | Exception) -> None:
        has_failed = isinstance(statement, Exception)
        text = f"{type(statement).__name__} {statement}" if has_failed else str(statement)
        words = _encode(comm.rank, text, has_failed)
        self._words = np.stack([words, -words])
        self._request = comm.Iallreduce(MPI.IN_PLACE, [self._words, MPI.INT64_T], MPI.MAX)

    def has_arrived(self) -> bool:
        return not self._request or self._request.Test()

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
