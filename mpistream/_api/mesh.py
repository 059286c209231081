"""Halos of unstructured meshes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mpistream._api import mesh_directory as directory
from mpistream._api.comm import Comm, as_comm
from mpistream._api.request import Request
from mpistream._arrays.buffers import as_buffer
from mpistream._arrays.libraries.numpy import refuse_masked
from mpistream._arrays.library import Array
from mpistream._base.arguments import integer
from mpistream._base.errors import MatchError, UsageError
from mpistream._queues import pending
from mpistream._requests import halos
from mpistream._requests.binding import Plan
from mpistream.patterns import halo
from mpistream.patterns.regions import Rows

if TYPE_CHECKING:
    from mpistream._runtime.context import Context

_HASH_MODULUS = 1 << 40  # leaves room for the sum over millions of ranks
_AT_ONCE = 1 << 17  # indices, so that checking them takes little memory


def _lists(name: str, lists: Any, size: int) -> dict[int, Rows]:
    if not isinstance(lists, Mapping):
        raise UsageError(
            f"{name} must map ranks to lists of indices, not be {type(lists).__name__}"
        )
    checked = {}
    for key, values in lists.items():
        rank = integer(f"{name}: rank", key, 0, size - 1)
        refuse_masked(values, f"{name}[{rank}]")
        pending.wait_for(values, "Mesh()")
        try:
            indices = np.asarray(values)
        except (TypeError, ValueError) as cause:
            raise UsageError(f"{name}[{rank}] must be a list of integers: {cause}") from None
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise UsageError(
                f"{name}[{rank}] must be a list of integers, "
                f"not {indices.dtype} of shape {indices.shape}"
            )
        indices = indices.astype(np.int64, copy=not isinstance(values, list | tuple | range))
        if indices.size and indices.min() < 0:
            raise UsageError(f"{name}[{rank}] has the negative index {indices.min()}")
        if indices.size:
            checked[rank] = Rows(indices)
    return checked


class Mesh:
    """One rank's part of an unstructured mesh, as indices into the first axis of its arrays.

    `ghosts[r]` lists this rank's copies of rank r's entries, and `shared[r]` its own entries that
    r has copies of, in the order of r's `ghosts`. Making one is collective.
    """

    def __init__(
        self,
        comm: Comm,
        shared: Mapping[int, Sequence[int] | Any],
        ghosts: Mapping[int, Sequence[int] | Any],
    ) -> None:
        self.comm = as_comm(comm)
        context = comm._open_context()
        with context.agreeing("Mesh()"):
            self._shared = _lists("shared", shared, comm.size)
            self._ghosts = _lists("ghosts", ghosts, comm.size)
            self._check_roles()
        self._check_counts(context)
        self._numbering: tuple[Array, directory.Finder] | None = None

    @classmethod
    def from_global(cls, comm: Comm, owned: Any, needed: Any) -> Self:
        """Collective. Makes a mesh from 64-bit global ids, in any order.

        `owned` lists this rank's entries, and `needed` those that it reads. That may repeat ids and
        include owned ones, so it can be the table of the rank's elements.
        """
        context = as_comm(comm)._open_context()
        with context.agreeing(directory.CALL):
            given = directory.as_ids(owned, "owned"), directory.as_ids(needed, "needed")
            own, read = (ids.reshape(-1).view(np.int64) for ids in given)
            ids = np.concatenate([own, directory.ghosts_among(own, read)])
            finder = directory.Finder(ids)
            ids = ids.view(np.uint64) if any(one.dtype == np.uint64 for one in given) else ids
            ids.flags.writeable = False
        mesh = cls(comm, *directory.lists(context, ids, len(own), finder))
        mesh._numbering = ids, finder
        return mesh

    @property
    def global_ids(self) -> Array:
        """The id of each local entry: the owned ones as given, and then the other needed ones."""
        return self._from_global("global_ids")[0]

    def local_indices(self, ids: Any) -> Array:
        """The local index of each of the global ids, in their shape."""
        _, finder = self._from_global("local_indices")
        wanted = directory.as_ids(ids, "ids")
        indices = finder.find(wanted.view(np.int64))
        if indices.min(initial=0) < 0:
            missing = wanted.flat[indices.argmin()]
            raise UsageError(f"rank {self.comm.rank} neither owns nor needs id {missing}")
        return indices

    def halo_init(self, *fields: Any, ready: bool = True) -> Request:
        """One request that fills the ghosts of all the fields from their owners."""
        return self._init("halo exchange", fields, partial(halos.exchange, ready))

    def halo_reduce_init(self, *fields: Any, op: Any = "sum") -> Request:
        """The reverse: combines ghosts into their owners, with any op but "avg"."""
        return self._init("halo reduction", fields, partial(halos.reduction, op))

    def _from_global(self, name: str) -> tuple[Array, directory.Finder]:
        if self._numbering is None:
            raise UsageError(f"only a mesh from Mesh.from_global has {name}")
        return self._numbering

    def _check_counts(self, context: "Context") -> None:
        """A sum of hashes detects a mismatch cheaply. Only then does an all-to-all locate it."""
        rank, size = self.comm.rank, self.comm.size
        sent = sum(hash((rank, peer, len(rows))) for peer, rows in self._shared.items())
        received = sum(hash((peer, rank, len(rows))) for peer, rows in self._ghosts.items())
        balance = np.array([(sent - received) % _HASH_MODULUS], np.int64)
        total = np.empty_like(balance)
        context.finish(context.mpi.Iallreduce(balance, total), "Mesh()")
        if total[0] % _HASH_MODULUS == 0:
            return
        counts = np.array([len(self._shared.get(peer, ())) for peer in range(size)])
        expected = np.empty_like(counts)
        context.finish(context.mpi.Ialltoall(counts, expected), "Mesh()")
        with context.agreeing("Mesh()"):
            for peer in range(size):
                if (count := len(self._ghosts.get(peer, ()))) != expected[peer]:
                    raise MatchError(
                        f"rank {rank} lists {count} ghosts of rank {peer}, "
                        f"but rank {peer} lists {expected[peer]} entries as shared with it"
                    )

    def _check_roles(self) -> None:
        lists = (rows.indices for rows in self._ghosts.values())
        ghosts = np.concatenate([np.empty(0, np.int64), *lists])
        ghosts.sort()
        if (repeats := ghosts[1:][ghosts[1:] == ghosts[:-1]]).size:
            raise UsageError(f"index {repeats[0]} is listed as a ghost twice")
        for rank, rows in self._shared.items() if ghosts.size else ():
            for start in range(0, len(rows), _AT_ONCE):
                own = np.sort(rows.indices[start : start + _AT_ONCE])
                if (both := own[ghosts.take(ghosts.searchsorted(own), mode="clip") == own]).size:
                    raise UsageError(f"index {both[0]} is both a ghost and in shared[{rank}]")

    def _init(self, name: str, fields: Sequence[Any], planner: halos.Planner) -> Request:
        def plan(_: object) -> Plan:
            if not fields:
                raise UsageError(f"a {name} needs at least one field")
            buffers = [as_buffer(u, f"field {i}", writable=True) for i, u in enumerate(fields)]
            lists = [*self._shared.values(), *self._ghosts.values()]
            highest = max((int(rows.indices.max()) for rows in lists), default=-1)
            highest = len(self.global_ids) - 1 if self._numbering else highest
            for index, buffer in enumerate(buffers):
                if not buffer.shape or buffer.shape[0] <= highest:
                    raise UsageError(
                        f"field {index} has shape {buffer.shape}, but the mesh has index {highest}"
                    )
            kinds = ", ".join(f"{one.element}{list(one.shape[1:]) or ''}" for one in buffers)
            ghosts, shared = (
                {rank: [rows] for rank, rows in by_rank.items()}
                for by_rank in (self._ghosts, self._shared)
            )
            traffic = [halo.Traffic(ghosts, shared)] * len(buffers)
            binding, options = planner(traffic, self.comm.rank, buffers)
            return binding, f"a {name} of {kinds} on a mesh, {options}"

        return self.comm._collective_init(name, plan)
