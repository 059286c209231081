"""Finds the owners of a mesh's global ids.

Each id has a home rank, chosen by a hash, to which its owner reports it and where the ranks that
need it ask. So no rank handles more than about its own share of the ids.
"""

from collections.abc import KeysView
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from mpistream._arrays import adapters
from mpistream._base.errors import UsageError
from mpistream._queues import pending
from mpistream.patterns.topology import Indices

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.context import Context

CALL = "Mesh.from_global"
Lists = dict[int, Indices]


def _from_python(values: Any) -> np.ndarray[Any, Any]:
    """NumPy makes floats of a list in which only some integers need all 64 bits."""
    ids = np.asarray(values)
    if ids.dtype.kind != "f":
        return ids
    exact = np.asarray(values, object)
    if all(isinstance(one, Integral) and int(one) >= 0 for one in exact.flat) and exact.size:
        return exact.astype(np.uint64)
    return ids


def as_ids(values: Any, name: str) -> np.ndarray[Any, Any]:
    """Returns int64 or uint64 ids, in their own shape."""
    pending.wait_for(values, CALL)
    values = sorted(values) if isinstance(values, set | frozenset) else values
    values = list(values) if isinstance(values, KeysView) else values
    try:
        ids = (
            adapters.read(values, name=name) if adapters.is_array(values) else _from_python(values)
        )
    except (TypeError, ValueError) as cause:
        raise UsageError(f"{name} must be an array of integers: {cause}") from None
    if ids.size and ids.dtype.kind not in "iu":
        raise UsageError(f"{name} must hold integers of up to 64 bits, not {ids.dtype}")
    return ids.astype(np.uint64 if ids.dtype.name == "uint64" else np.int64, copy=False)


class Finder:
    """Finds the positions of ids in an array of them."""

    def __init__(self, ids: Indices) -> None:
        self._order = ids.argsort()
        self._sorted = ids[self._order]

    def find(self, ids: Indices) -> Indices:
        """Returns -1 for an id that is not there."""
        if not self._sorted.size:
            return np.full(ids.shape, -1)
        at = np.minimum(self._sorted.searchsorted(ids), self._sorted.size - 1)
        return np.where(self._sorted[at] == ids, self._order[at], -1)

    def first_repeat(self) -> Indices:
        """Returns two positions that hold the same id, or none."""
        (repeats,) = (self._sorted[1:] == self._sorted[:-1]).nonzero()
        return np.sort(self._order[repeats[0] : repeats[0] + 2]) if repeats.size else repeats


def ghosts_among(owned: Indices, needed: Indices) -> Indices:
    """Returns the needed ids that are not owned, once each, in the order in which they come."""
    foreign = needed[Finder(owned).find(needed) < 0]
    return foreign[np.sort(np.unique(foreign, return_index=True)[1])]


def _homes(ids: Indices, size: int) -> Indices:
    """A multiplicative hash spreads ids evenly, even those that have a common stride."""
    mixed = ids.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    homes: Indices = ((mixed >> np.uint64(32)) % np.uint64(size)).view(np.int64)
    return homes


class _Route:
    """Takes each of this rank's items to a rank of its own, and replies back. It is collective."""

    def __init__(self, context: "Context", ranks: Indices) -> None:
        self._context = context
        self.order = ranks.astype(np.min_scalar_type(context.size)).argsort(kind="stable")
        self.sent = np.bincount(ranks, minlength=context.size)
        self.received = np.empty_like(self.sent)
        context.finish(context.mpi.Ialltoall(self.sent, self.received), CALL)

    def senders(self) -> Indices:
        return np.repeat(np.arange(self._context.size), self.received)

    def forth(self, items: Indices) -> Indices:
        return self._exchange(items[self.order], self.sent, self.received)

    def back(self, replies: Indices) -> Indices:
        answers = np.empty(len(self.order), np.int64)
        answers[self.order] = self._exchange(replies, self.received, self.sent)
        return answers

    def _exchange(self, items: Indices, sent: Indices, received: Indices) -> Indices:
        arrived = np.empty(received.sum(), np.int64)
        request = self._context.mpi.Ialltoallv([items, sent], [arrived, received])
        self._context.finish(request, CALL)
        return arrived


def _by_rank(items: Indices, counts: Indices) -> Lists:
    ends = counts.cumsum()
    return {int(r): items[ends[r] - counts[r] : ends[r]] for r in counts.nonzero()[0]}


def _owners(context: "Context", owned: Indices, ghosts: Indices, dtype: Any) -> Indices:
    """`dtype` is the one in which an error shows an id."""
    reports = _Route(context, _homes(owned, context.size))
    questions = _Route(context, _homes(ghosts, context.size))
    listed, asked, owners = reports.forth(owned), questions.forth(ghosts), reports.senders()
    with context.agreeing(CALL):
        if (twins := (finder := Finder(listed)).first_repeat()).size:
            first, second = owners[twins]
            who = f"rank {first} twice" if first == second else f"both ranks {first} and {second}"
            raise UsageError(f"id {listed.view(dtype)[twins[0]]} is owned by {who}")
        if (found := finder.find(asked)).min(initial=0) < 0:
            at = found.argmin()
            raise UsageError(
                f"rank {questions.senders()[at]} needs id {asked.view(dtype)[at]}, "
                "which has no owner"
            )
    return questions.back(owners[found])


def lists(context: "Context", ids: Any, owned_count: int, finder: Finder) -> tuple[Lists, Lists]:
    """Returns Mesh's `shared` and `ghosts`. `ids` has the owned ids first, and `finder` has all."""
    owned, ghosts = np.split(ids.view(np.int64), [owned_count])
    wishes = _Route(context, _owners(context, owned, ghosts, ids.dtype))
    shared = finder.find(wishes.forth(ghosts))
    return _by_rank(shared, wishes.received), _by_rank(owned_count + wishes.order, wishes.sent)
