"""Registers the back end with torch, makes its groups, and closes them when the program ends."""

from datetime import timedelta
from typing import Any

import torch.distributed as dist

from mpistream._api.comm import Comm
from mpistream._base.errors import Error, UsageError
from mpistream._queues.stream import unseen_failures
from mpistream._runtime import exit_status
from mpistream.torch._backend.errors import for_torch
from mpistream.torch._backend.group import NAME, Group
from mpistream.torch._backend.options import GroupOptions
from mpistream.torch._backend.resources import open_groups

_CALL = "new_group()"
_ONE_THREAD = (
    "the back end runs asynchronous calls on a thread that calls MPI, which needs "
    "MPI_THREAD_MULTIPLE; keep mpi4py's default thread level"
)


class World:
    """The ranks of torch's default group, and the settings that each group's Comm inherits.

    `meeting` is a Comm of those ranks that the user cannot free, or None if MPI has one thread.
    """

    def __init__(self, comm: Comm, meeting: Comm | None) -> None:
        context = comm._open_context()
        self._meeting = meeting._open_context() if meeting else None
        self._transport, self._priority = context.transport, context.priority
        self._mlcc, self._ranks_per_node = context.mlcc, context.ranks_per_node

    def comm_of(self, ranks: list[int], priority: str | None) -> Comm:
        """Collective among those ranks."""
        if (meeting := self._meeting) is None:
            raise UsageError(_ONE_THREAD)
        ranks = ranks or list(range(meeting.size))
        everybody = meeting.mpi.Get_group()
        members = everybody.Incl(ranks)
        mpi = meeting.bounded(lambda: meeting.mpi.Create_group(members), _CALL)
        everybody.Free()
        members.Free()
        try:
            return Comm(
                mpi,
                transport=self._transport,
                ranks_per_node=self._run_within(ranks),
                priority=priority or self._priority,
                congestion_control=self._mlcc,
            )
        finally:
            mpi.Free()

    def _run_within(self, ranks: list[int]) -> int | None:
        """Returns the longest runs of these ranks that each lie within one of the world's runs."""
        if not self._ranks_per_node:
            return None
        nodes = [rank // self._ranks_per_node for rank in ranks]
        return next(
            run
            for run in range(min(self._ranks_per_node, len(ranks)), 0, -1)
            if all(node == nodes[at - at % run] for at, node in enumerate(nodes))
        )


world: World | None = None


def _meet(store: dist.Store, size: int, timeout: timedelta) -> None:
    """Unlike MPI's blocking call, the store knows torch's time-out, and which ranks have ended."""
    visit, place = divmod(store.add("arrivals", 1) - 1, size)  # A group's name may be used again.
    if place == size - 1:
        store.set(f"everybody {visit}", "")
    else:
        store.wait([f"everybody {visit}"], timeout)


def _create(given: Any, options: object) -> Group:
    try:
        if world is None:
            raise UsageError(
                f"the back end {NAME!r} needs the ranks of a Comm; start with "
                f"mpistream.torch.init_process_group(comm, backend={NAME!r}), under mpiexec"
            )
        # Libraries pass NCCL's options to any group, and those mean nothing here.
        options = options if isinstance(options, GroupOptions) else GroupOptions()
        if ranks := list(given.global_ranks_in_group):
            _meet(given.store, given.group_size, given.timeout)
        comm = world.comm_of(ranks, options.priority)
        with comm._open_context().agreeing(_CALL) as state:
            if (given.group_rank, given.group_size) != (comm.rank, comm.size):
                raise UsageError(
                    f"torch calls this rank {given.group_rank} of {given.group_size}, but it is "
                    f"rank {comm.rank} of {comm.size}; use mpistream.torch.init_process_group"
                )
            state(f"a group with compressor={options.compressor}")
        return Group(comm, given.group_id, given.timeout, options.compressor)
    except Error as error:
        raise for_torch(error) from None


def close_groups() -> None:
    """Call it when the program ends. After a failure, nothing is waited for."""
    global world
    world, ending = None, exit_status.ending()
    for group in list(open_groups):
        try:
            if ending and ending.status:
                group.close(f"has ended, as its rank {ending.why}", is_abrupt=True)
            else:
                group.close("has ended with its program")
        except Error as error:
            unseen_failures.append(f"a collective on the GPU failed unnoticed: {error!r}")


if NAME not in dist.Backend.backend_list:
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])
