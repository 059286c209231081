"""Communicators."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from mpistream._api import stats
from mpistream._api.request import Request
from mpistream._arrays import memory
from mpistream._arrays.buffers import Buffer, as_buffer
from mpistream._base.arguments import integer
from mpistream._base.errors import UsageError
from mpistream._base.native import refuse_in_kernel
from mpistream._requests import alltoall, collectives
from mpistream._requests.flat import Flat
from mpistream._runtime import lifetime
from mpistream._runtime.sharing import MLCC, NOT_ON_A_NIC
from mpistream.compression import Compressor
from mpistream.patterns.schedule import Mode, Recv, Region, Schedule, Send

if TYPE_CHECKING:
    from mpi4py import MPI

    from mpistream import schedules
    from mpistream._runtime.context import Context

R = TypeVar("R", bound=Request)

# What a collective's arguments come to: the schedule, its buffers, and a statement of the
# arguments that every rank must share.
Plan = tuple[Schedule | Flat, Sequence[Buffer], str]


class Comm:
    """A group of ranks, with a matching space of its own. Making one is collective.

    `mpi_comm` is an mpi4py communicator, the world by default; its own traffic is left alone.
    `ranks_per_node=k` treats each run of k ranks as a node.

    On a network, a `priority` of "low", "normal" or "high" orders this rank's communicators, and
    `congestion_control=MLCC()` makes the job take turns with others on a shared link.
    """

    def __init__(
        self,
        mpi_comm: "MPI.Intracomm | None" = None,
        *,
        transport: str = "auto",
        ranks_per_node: int | None = None,
        priority: str = "normal",
        congestion_control: MLCC | None = None,
    ) -> None:
        self._context: Context | None = None
        refuse_in_kernel()
        from mpistream._runtime import mpi
        from mpistream._runtime.context import Context

        if not mpi.is_running():
            raise UsageError("MPI has not been initialized, or has been finalized")
        mpi_comm = mpi.MPI.COMM_WORLD if mpi_comm is None else mpi_comm
        if not isinstance(mpi_comm, mpi.MPI.Comm):
            raise UsageError(f"mpi_comm must be an mpi4py communicator, not {mpi_comm!r}")
        if not mpi_comm or mpi_comm.Is_inter():
            raise UsageError("mpi_comm must be an intracommunicator that has not been freed")
        self._mpi, self._rank, self._size = mpi_comm, mpi_comm.rank, mpi_comm.size
        self._context = Context(
            mpi_comm,
            transport=transport,
            ranks_per_node=ranks_per_node,
            priority=priority,
            congestion_control=congestion_control,
        )
        if congestion_control is not None and self._context.fabric:
            warnings.warn(NOT_ON_A_NIC, RuntimeWarning, stacklevel=2)
        lifetime.close_contexts()

    @property
    def mpi(self) -> "MPI.Intracomm":
        """The mpi4py communicator that it was made from."""
        return self._mpi

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def size(self) -> int:
        return self._size

    def zeros(self, shape: int | Sequence[int], dtype: Any = float, like: Any = None) -> Any:
        """A zeroed array that peers write directly, in the library and on the device of `like`."""
        self._open_context()
        return memory.zeros(shape, dtype, like)

    def empty(self, shape: int | Sequence[int], dtype: Any = float, like: Any = None) -> Any:
        """The same as `zeros`, with no promise about the contents."""
        return self.zeros(shape, dtype, like)

    def send_init(self, buf: Any, dest: int, tag: int = 0, ready: bool = False) -> Request:
        """A persistent send of the array `buf`.

        With `ready=True` it skips the handshake with the receiver. You then promise that, whenever
        it starts, the receiver is done with the previous message and with its buffer.
        """
        buffer = as_buffer(buf, "the send buffer", writable=False)
        return self._message_init(Send, buffer, dest, tag, Mode.READY if ready else Mode.STANDARD)

    def recv_init(self, buf: Any, source: int, tag: int = 0) -> Request:
        """A persistent receive into the array `buf`, which may be larger than the message."""
        buffer = as_buffer(buf, "the receive buffer", writable=True)
        return self._message_init(Recv, buffer, source, tag, Mode.STANDARD)

    def barrier_init(self, algorithm: str = "auto") -> Request:
        """A request whose wait ends once every rank's stream has reached its start."""
        return self._collective_init("barrier", partial(collectives.barrier, self, algorithm))

    def bcast_init(self, buf: Any, root: int = 0, algorithm: str = "auto") -> Request:
        """Copies the root's `buf` into every other rank's."""
        return self._collective_init(
            "broadcast", partial(collectives.bcast, self, buf, root, algorithm)
        )

    def allgather_init(self, send: Any, recv: Any, algorithm: str = "auto") -> Request:
        """Every rank's `send` goes to its block of every `recv`.

        Blocks are in rank order, and the first take the remainder. In place, `send` is that block,
        or `recv` itself.
        """
        return self._collective_init(
            "all-gather", partial(collectives.allgather, self, send, recv, algorithm)
        )

    def reduce_scatter_init(
        self, send: Any, recv: Any, op: Any = "sum", algorithm: str = "auto"
    ) -> Request:
        """`recv` gets this rank's block of the reduction of every `send`.

        In place, `recv` is that block of `send`, or `send` itself.
        """
        return self._collective_init(
            "reduce-scatter", partial(collectives.reduce_scatter, self, send, recv, op, algorithm)
        )

    def allreduce_init(
        self,
        send: Any,
        recv: Any,
        op: Any = "sum",
        algorithm: str = "auto",
        *,
        compressor: Compressor | None = None,
    ) -> Request:
        """`recv` gets the "sum", "prod", "min", "max" or "avg" of every `send`, which it may be.

        `op` may also be "land", "lor", "lxor", "band", "bor" or "bxor", or mpi4py's name for one.
        `algorithm` is "auto", "ring", "recursive", "hierarchical-ring", "hierarchical-recursive" or
        "mpi". Every rank gets the same bits. A `compressor` from
        `ms.compression` sends fewer bytes, for an approximate sum or average.
        """
        return self._collective_init(
            "all-reduce",
            partial(collectives.allreduce, self, send, recv, op, algorithm, compressor),
        )

    def alltoall_init(self, send: Any, recv: Any, algorithm: str = "auto") -> Request:
        """Block j of rank i's `send` becomes block i of rank j's `recv`. The blocks are equal.

        `algorithm` is "auto", "direct", "spread" or "fast".
        """
        return alltoall.alltoall_init(self, send, recv, algorithm)

    def alltoallv_init(
        self, send: Any, recv: Any, algorithm: str = "auto"
    ) -> alltoall.AlltoallvRequest:
        """An all-to-all of rows of axis 0, whose counts `set_counts` gives and may change.

        The buffers give the capacity. "auto" chooses again for each set of counts.
        """
        return alltoall.alltoallv_init(self, send, recv, algorithm)

    def schedule_init(
        self, schedule: "schedules.Schedule", send: Any, recv: Any, op: Any = "sum"
    ) -> Request:
        """A collective of your own, from this rank's `schedule`. An empty buffer may be None."""
        return self._collective_init(
            "schedule", partial(collectives.custom, self, schedule, send, recv, op)
        )

    def stats(self) -> stats.Stats:
        """The bytes, messages and wait time of this rank's requests so far, by peer.

        It is local, and may be called while work runs. A start counts once it has finished.
        """
        return stats.read(self._open_context().handle, self.size)

    def free(self) -> None:
        """Free it and its requests. It is local, and safe to repeat."""
        refuse_in_kernel()
        if context := self._retire():
            context.free_requests()
            if not lifetime.is_forked_child():
                lifetime.close_contexts()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    @lifetime.finalizer
    def __del__(self) -> None:
        self._retire()  # no MPI here: this may be any thread

    def __repr__(self) -> str:
        return f"<mpistream.Comm: rank {self.rank} of {self.size}>"

    def _retire(self) -> "Context | None":
        context, self._context = getattr(self, "_context", None), None
        if context is not None:
            lifetime.retire_context(context)
        return context

    def _open_context(self) -> "Context":
        refuse_in_kernel()
        if self._context is None or self._context.handle is None:
            raise UsageError("the Comm has been freed, or MPI has been finalized")
        return self._context

    def _message_init(
        self, kind: type[Send | Recv], buffer: Buffer, peer: int, tag: int, mode: Mode
    ) -> Request:
        from mpistream._runtime.mpi import MPI, tag_limit

        self._open_context()
        role, verb = ("dest", "send to") if kind is Send else ("source", "receive from")
        for name, value, wildcard in ((role, peer, "ANY_SOURCE"), ("tag", tag, "ANY_TAG")):
            if integer(name, value) == getattr(MPI, wildcard):
                raise UsageError(
                    f"{name} {value} is the wildcard MPI.{wildcard}; "
                    f"a request is matched once, so it needs a definite {name}"
                )
        tag = integer("tag", tag, 0, tag_limit())
        if peer == MPI.PROC_NULL:
            return Request(self, Schedule(), [buffer], f"{verb} PROC_NULL, tag {tag}", sequence=0)
        peer = integer(f"{role} rank", peer, 0, self.size - 1)
        schedule = Schedule(rounds=((kind(peer, (Region(0),), mode, tag),),))
        return Request(self, schedule, [buffer], f"{verb} rank {peer}, tag {tag}", sequence=0)

    def _collective_init(self, name: str, plan: Callable[[], Plan]) -> Request:
        return self._collective_init_as(Request, name, plan)

    def _collective_init_as(self, kind: type[R], name: str, plan: Callable[[], Plan]) -> R:
        """A rank whose `plan` raises still takes its turn, so the others fail and do not hang."""
        context = self._open_context()
        context.collectives += 1
        try:
            schedule, buffers, statement = plan()
            request = kind(self, schedule, buffers, name, sequence=context.collectives)
            if request._library is not None:
                context.private_comms.check_room()
        except Exception as error:
            context.propose(error)
            raise
        request._agreement = context.propose(statement)
        if request._library is not None:
            context.private_comms.claim(request._agreement, request._library)
        return request


def as_comm(value: object) -> Comm:
    if not isinstance(value, Comm):
        raise UsageError(f"comm must be an mpistream.Comm, not {type(value).__name__}")
    return value
