"""Duplicates MPI communicators, and handles running out of them."""

import gc
from collections.abc import Callable
from typing import Protocol, TypeVar

from mpistream._base.errors import UsageError
from mpistream._base.native import check, lib
from mpistream._runtime import launcher, lifetime
from mpistream._runtime.mpi import MPI, world_ranks
from mpistream._runtime.waiting import poll_until, wait_for_all

T = TypeVar("T")

_MOST = 32768  # half of Open MPI's limit, at which its MPI_Comm_idup crashes
_OF_A_COMM = 3
_OTHERS_FREE_WITHIN = 1.0


class ShortageError(Exception):
    """MPI could not make a communicator. Every rank raises this together."""


class Holder(Protocol):
    """Holds the communicators of one Comm's `algorithm="mpi"` requests."""

    def __len__(self) -> int: ...
    def free_unused(self) -> None: ...


holders: list[Holder] = []


def _holdings() -> tuple[int, int]:
    return len(holders), sum(map(len, list(holders)))


def refusal(cause: str = "MPI has no communicator left") -> UsageError:
    comms, requests = _holdings()
    in_all = " MPICH has 2048, the program's own among them." * ("MPICH" in MPI.get_vendor()[0])
    return UsageError(
        f"{cause}: this rank has {comms} Comms, which take {_OF_A_COMM} each, and {requests} "
        f'requests with algorithm="mpi", which take 1.{in_all} Free some on every rank'
    )


def reclaim() -> None:
    """Frees the communicators of the Comms and requests that the program has freed or dropped."""
    gc.collect()
    lifetime.collect()
    poll_until(lifetime.close_contexts, _OTHERS_FREE_WITHIN)
    for holder in list(holders):
        holder.free_unused()


def check_room() -> None:
    def has_room() -> bool:
        comms, requests = _holdings()
        return _OF_A_COMM * comms + requests < _MOST

    if not has_room():
        reclaim()
        if not has_room():
            raise refusal(f"a rank may hold at most {_MOST} MPI communicators")


def persevere(make: Callable[[], T]) -> T:
    """Collective. If `make` raises ShortageError, reclaims communicators and tries once more."""
    try:
        return make()
    except ShortageError:
        reclaim()
    try:
        return make()
    except ShortageError as shortage:
        raise refusal() from shortage.__cause__


def of_users(comm: MPI.Intracomm, call: str) -> MPI.Intracomm:
    """Duplicates a user's communicator. This is the first collective step of `call`, so it
    raises PeerError if any of the ranks has already exited."""
    check(lib.ms_rank_check())

    def make() -> MPI.Intracomm:
        monitor = launcher.ExitMonitor(world_ranks(comm))
        try:
            duplicate, request = comm.Idup()
            try:
                wait_for_all(request.Test, monitor.check, call)
            finally:
                if request:
                    lifetime.keep_for_ever((duplicate, request))  # MPI may still write the handle
        except MPI.Exception as cause:
            raise ShortageError from cause
        duplicate.Set_errhandler(MPI.ERRORS_RETURN)
        return duplicate

    return persevere(make)


def split_by_node(parent: MPI.Intracomm) -> MPI.Intracomm:
    """Collective. The caller frees the result."""
    return MPI.Intracomm(parent.Split_type(MPI.COMM_TYPE_SHARED, key=parent.rank))


def rank_on_node(users: MPI.Intracomm, call: str) -> int:
    """Collective."""

    def find() -> int:
        parent = of_users(users, call)  # unlike a split, this can time out
        try:
            node = split_by_node(parent)
        except MPI.Exception as cause:
            raise ShortageError from cause
        finally:
            parent.Free()
        rank = node.rank
        node.Free()
        return rank

    return persevere(find)
