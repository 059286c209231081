"""Communicators."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

from mpistream import schedules
from mpistream._api import stats
from mpistream._api.alltoallv_request import AlltoallvRequest
from mpistream._api.nccl_request import NcclRequest
from mpistream._api.request import Request
from mpistream._api.schedule_request import ScheduleRequest
from mpistream._arrays import adapters
from mpistream._arrays.buffers import Buffer, as_buffer
from mpistream._base.arguments import integer
from mpistream._base.errors import UsageError
from mpistream._base.native import refuse_in_kernel
from mpistream._queues import ending
from mpistream._requests import alltoall, alltoall_streamed, collectives, custom, exact_sum, rooted
from mpistream._requests.binding import Binding, Plan
from mpistream._requests.repeats import Repeats
from mpistream._runtime import lifetime, mpi_start
from mpistream._runtime.sharing import MLCC, NOT_ON_A_NIC
from mpistream.compression import Compressor
from mpistream.patterns.steps import Flag, Kind, one_message

if TYPE_CHECKING:  # which would start MPI
    from mpi4py import MPI

    from mpistream._runtime.context import Context

_MOST_PARTITIONS = 1 << 20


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
        refuse_in_kernel()
        from mpistream._runtime import context, mpi

        if not mpi_start.is_running():
            raise UsageError("MPI has not been initialized, or has been finalized")
        mpi_comm = mpi.MPI.COMM_WORLD if mpi_comm is None else mpi_comm
        if not isinstance(mpi_comm, mpi.MPI.Comm):
            raise UsageError(f"mpi_comm must be an mpi4py communicator, not {mpi_comm!r}")
        if not mpi_comm or mpi_comm.Is_inter():
            raise UsageError("mpi_comm must be an intracommunicator that has not been freed")
        self._mpi, self._rank, self._size = mpi_comm, mpi_comm.rank, mpi_comm.size
        self._repeats = Repeats()
        ending.watch_mpi()
        self._context: Context | None = context.Context(
            mpi_comm, transport, ranks_per_node, priority, congestion_control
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
        return adapters.zeros(shape, dtype, like)

    def empty(self, shape: int | Sequence[int], dtype: Any = float, like: Any = None) -> Any:
        """The same as `zeros`, with no promise about the contents."""
        return self.zeros(shape, dtype, like)

    def send_init(self, buf: Any, dest: int, tag: int = 0, ready: bool = False) -> Request:
        """A persistent send of the array `buf`.

        With `ready=True` it skips the handshake with the receiver. You then promise that, whenever
        it starts, the receiver is done with the previous message and with its buffer.
        """
        buffer = as_buffer(buf, "the send buffer", writable=False)
        return self._message_init(Kind.SEND, buffer, dest, tag, Flag.READY * bool(ready))

    def recv_init(self, buf: Any, source: int, tag: int = 0) -> Request:
        """A persistent receive into the array `buf`, which may be larger than the message."""
        buffer = as_buffer(buf, "the receive buffer", writable=True)
        return self._message_init(Kind.RECV, buffer, source, tag, 0)

    def psend_init(self, buf: Any, partitions: int, dest: int, tag: int = 0) -> Request:
        """A send of `buf` in equal parts, each of which leaves when a kernel marks it.

        Kernels take the matched request's `handle`, and the calls of `mpistream.device`.
        """
        buffer = as_buffer(buf, "the send buffer", writable=False)
        return self._message_init(Kind.SEND, buffer, dest, tag, 0, _parts(buffer, partitions))

    def precv_init(self, buf: Any, partitions: int, source: int, tag: int = 0) -> Request:
        """The receive for a `psend_init` of as many elements, which may have other parts."""
        buffer = as_buffer(buf, "the receive buffer", writable=True)
        return self._message_init(Kind.RECV, buffer, source, tag, 0, _parts(buffer, partitions))

    def barrier_init(self, algorithm: str = "auto") -> Request:
        """A request whose wait ends once every rank's stream has reached its start."""
        return self._collective_init("barrier", collectives.barrier, algorithm)

    def bcast_init(self, buf: Any, root: int = 0, algorithm: str = "auto") -> Request:
        """Copies the root's `buf` into every other rank's."""
        return self._collective_init("broadcast", collectives.bcast, buf, root, algorithm)

    def gather_init(self, send: Any, recv: Any, root: int = 0, counts: Any = None) -> Request:
        """Every rank's `send` goes to its block of the root's `recv`, which the others ignore.

        The blocks are equal, unless all ranks give `counts`: each rank's rows of axis 0.
        """
        return self._collective_init("gather", rooted.move_blocks, True, send, recv, root, counts)

    def scatter_init(self, send: Any, recv: Any, root: int = 0, counts: Any = None) -> Request:
        """The reverse of a gather: every rank's `recv` gets its block of the root's `send`."""
        return self._collective_init("scatter", rooted.move_blocks, False, recv, send, root, counts)

    def allgather_init(
        self, send: Any, recv: Any, algorithm: str = "auto", counts: Any = None
    ) -> Request:
        """Every rank's `send` goes to its block of every `recv`.

        Blocks are in rank order. `counts` gives their rows of axis 0; without it, the first take
        the remainder. In place, `send` is that block, or `recv` itself.
        """
        return self._collective_init(
            "all-gather", collectives.allgather, send, recv, algorithm, counts
        )

    def reduce_init(self, send: Any, recv: Any, op: Any = "sum", root: int = 0) -> Request:
        """The root's `recv` gets the reduction of every `send`. The others ignore `recv`."""
        return self._collective_init("reduce", rooted.reduce, send, recv, op, root)

    def reduce_scatter_init(
        self, send: Any, recv: Any, op: Any = "sum", algorithm: str = "auto", counts: Any = None
    ) -> Request:
        """`recv` gets this rank's block of the reduction of every `send`.

        The blocks are those of an all-gather. In place, `recv` is that block, or `send` itself.
        """
        return self._collective_init(
            "reduce-scatter", collectives.reduce_scatter, send, recv, op, algorithm, counts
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

        `op` may also be "land", "lor", "lxor", "band", "bor" or "bxor"; "minloc" or "maxloc", on a
        structured dtype of a value and an index; or mpi4py's name for one of these.
        `algorithm` is "auto", "ring", "recursive", "hierarchical-ring", "hierarchical-recursive",
        "mpi" or "nccl". Every rank gets the same bits. A `compressor` from
        `ms.compression` sends fewer bytes, for an approximate sum or average.
        """
        return self._collective_init(
            "all-reduce", collectives.allreduce, send, recv, op, algorithm, compressor
        )

    def exact_sum_init(self, terms: Any, total: Any) -> Request:
        """`total[0]` gets the exact sum of all ranks' `terms`, rounded once, as by `math.fsum`.

        So its bits do not depend on the number of ranks, or on which rank has which term.
        """
        return self._collective_init("exact sum", exact_sum.plan, terms, total)

    def alltoall_init(self, send: Any, recv: Any, algorithm: str = "auto") -> Request:
        """Block j of rank i's `send` becomes block i of rank j's `recv`. The blocks are equal.

        `algorithm` is "auto", "direct", "spread" or "fast".
        """
        return self._collective_init("all-to-all", alltoall.of_blocks, send, recv, algorithm)

    def alltoallv_init(
        self,
        send: Any,
        recv: Any,
        algorithm: str = "auto",
        *,
        send_counts: Any = None,
        recv_counts: Any = None,
        peers: Iterable[int] | None = None,
    ) -> AlltoallvRequest:
        """An all-to-all of rows of axis 0, whose counts may change. The buffers give the capacity.

        Each start reads the integer array `send_counts` in the stream, and writes `recv_counts`.
        Without them, `set_counts` gives the counts. "auto" chooses again for each set of counts.
        With `peers`, ranks that list each other, the arrays have an entry for each of those, and
        no other rank takes part, even in this call.
        """
        name, arguments = "all-to-allv", (send, recv, algorithm, send_counts, recv_counts)
        if peers is not None:
            context = self._open_context()
            tags = alltoall_streamed.take_tags(context, peers)
            binding, _ = alltoall_streamed.plan(context, *arguments, tags)
            return AlltoallvRequest(self, context, binding, name, alltoall_streamed.AMONG_PEERS)
        if send_counts is None and recv_counts is None:
            request = self._collective_init(
                name, alltoall.of_rows, send, recv, algorithm, kind=AlltoallvRequest
            )
        else:
            request = self._collective_init(
                name, alltoall_streamed.plan, *arguments, kind=AlltoallvRequest
            )
        return cast(AlltoallvRequest, request)

    def schedule_init(
        self, schedule: schedules.Schedule, send: Any, recv: Any, op: Any = "sum"
    ) -> Request:
        """A collective of your own, from this rank's `schedule`. An empty buffer may be None."""
        return self._collective_init(
            "schedule", custom.plan, schedule, send, recv, op, kind=ScheduleRequest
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
        self._retire()  # makes no MPI call, since a finalizer may run on any thread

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
        self, kind: Kind, buffer: Buffer, peer: int, tag: int, flags: int, partitions: int = 0
    ) -> Request:
        from mpistream._runtime.mpi import MPI, tag_limit

        context = self._open_context()
        role, verb = ("dest", "send to") if kind == Kind.SEND else ("source", "receive from")
        for name, value, wildcard in ((role, peer, "ANY_SOURCE"), ("tag", tag, "ANY_TAG")):
            if integer(name, value) == getattr(MPI, wildcard):
                raise UsageError(
                    f"{name} {value} is the wildcard MPI.{wildcard}; "
                    f"a request is matched once, so it needs a definite {name}"
                )
        tag = integer("tag", tag, 0, tag_limit())
        rank = None if peer == MPI.PROC_NULL else integer(f"{role} rank", peer, 0, self.size - 1)
        binding = Binding(one_message(kind, rank, flags), [buffer], tag=tag)
        if partitions:
            binding.partitions, binding.is_send = partitions, kind == Kind.SEND
            verb = f"partitioned {verb}"
        whom = "PROC_NULL" if rank is None else f"rank {rank}"
        return Request(self, context, binding, f"{verb} {whom}, tag {tag}", sequence=0)

    def _collective_init(
        self, name: str, plan: Callable[..., Plan], *arguments: Any, kind: type[Request] = Request
    ) -> Request:
        """Calls `plan(context, *arguments)`. A rank on which that raises still joins the
        agreement, so that the other ranks fail and do not hang."""
        context = self._open_context()
        context.collectives += 1
        try:
            binding, statement = self._repeats.plan(plan, context, arguments)
            kind = NcclRequest if binding.algorithm == "nccl" else kind
            request = kind(self, context, binding, name, context.collectives)
            if binding.comm_slot is not None:
                from mpistream._runtime import duplicates

                duplicates.check_room()
        except Exception as error:
            context.propose(error)
            raise
        request._await(context.propose(statement, binding.vote))
        return request


def _parts(buffer: Buffer, partitions: int) -> int:
    partitions = integer("partitions", partitions, 1, _MOST_PARTITIONS)
    if buffer.length % partitions:
        raise UsageError(
            f"the buffer's {buffer.length} elements do not divide into {partitions} equal parts"
        )
    return partitions


def as_comm(value: object) -> Comm:
    if not isinstance(value, Comm):
        raise UsageError(f"comm must be an mpistream.Comm, not {type(value).__name__}")
    return value
