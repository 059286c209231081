"""Checks `counts=`, which gives each rank's block of a vector in rows of axis 0."""

import math
from typing import Any

from mpistream._arrays.buffers import Buffer
from mpistream._arrays.counts import as_counts
from mpistream._base.arguments import abridged
from mpistream._base.errors import UsageError
from mpistream._queues import pending

Counts = tuple[int, ...] | None


def _rows(counts: Any, size: int) -> list[int]:
    pending.wait_for(counts, "counts")
    rows = as_counts(counts, "counts")
    if rows.shape != (size,):
        raise UsageError(
            f"counts has shape {rows.shape}, but needs one count for each of the {size} ranks"
        )
    return list(rows.tolist())


def _in_elements(rows: list[int], expected: int, buffer: Buffer, name: str) -> Counts:
    if buffer.shape[:1] != (expected,):
        raise UsageError(
            f"the {name} buffer has shape {buffer.shape}, but counts gives it {expected} rows"
        )
    return tuple(count * math.prod(buffer.shape[1:]) for count in rows)


def of_vector(counts: Any, size: int, vector: Buffer, name: str) -> Counts:
    """Returns the elements of each block, on a rank that has the whole vector."""
    if counts is None:
        return None
    rows = _rows(counts, size)
    return _in_elements(rows, sum(rows), vector, name)


def of_block(counts: Any, size: int, rank: int, block: Buffer, name: str) -> Counts:
    """Returns the same, on a rank that has only its own block."""
    if counts is None:
        return None
    rows = _rows(counts, size)
    return _in_elements(rows, rows[rank], block, name)


def statement(counts: Counts) -> str:
    return "" if counts is None else f", in blocks of {abridged(counts)}"
