"""Binds an all-to-allv whose counts are made in the stream. See native/core/stream_counts.hpp."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mpistream._arrays import gpu
from mpistream._arrays.buffers import Buffer, as_buffer
from mpistream._base.arguments import integer
from mpistream._base.errors import UsageError
from mpistream._base.native import c_string, check, ffi, lib
from mpistream._requests import alltoall_costs
from mpistream._requests.alltoall import rows_of
from mpistream._requests.binding import VectorBinding
from mpistream._requests.operands import apart
from mpistream.patterns.alltoall import ALGORITHMS, MOST_BYTES, Planner
from mpistream.patterns.steps import Kind, Steps, StepTable

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.context import Context

# Requests among neighbours are not numbered among the collectives. They pair by their tags.
AMONG_PEERS = 1 << 62  # Key::kAmongPeers

# A buffer this small may go to each peer whole, if all those copies together are small too. That
# takes about as long as it would for a thread to arm the NIC with the true lengths.
_SMALL_BYTES, _MOST_PADDING = 32 << 10, 256 << 10
# With more ranks, a channel for each peer's counts would use up the NIC's counters.
_MOST_UNPIPED_RANKS = 32
_TAGS = 1 << 16
_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def _count_array(values: Any, name: str, peers: int, *, writable: bool) -> Buffer:
    if values is None:
        raise UsageError(f"counts that are made in the stream need {name}, an array of integers")
    array = as_buffer(values, name, writable=writable)
    if array.element not in _INTEGERS:
        raise UsageError(
            f"{name} has dtype {array.element}, but needs integers in the machine's byte order"
        )
    if array.shape != (peers,):
        raise UsageError(
            f"{name} has shape {array.shape}, but needs one count for each of the {peers} peers"
        )
    if (array.address | array.strides[0]) % array.itemsize:
        raise UsageError(f"{name} is not aligned")
    return array


def _native(array: Buffer) -> tuple[Any, ...]:
    is_signed = array.element.startswith("int")
    return ffi.cast("void*", array.address), array.strides[0], array.itemsize, is_signed


def _shrink_small(pipes: Steps, send: Buffer, recv: Buffer, remote_peers: int) -> None:
    """Fits the pipes to a small buffer, so that both their ends know one piece to be enough."""
    for kind, buffer in ((Kind.SEND, send), (Kind.RECV, recv)):
        if buffer.nbytes <= _SMALL_BYTES and buffer.nbytes * remote_peers <= _MOST_PADDING:
            pipes["count"][pipes["kind"] == kind] = max(buffer.nbytes, 1)


class StreamedBinding(VectorBinding):
    """`tags` has the tag of each neighbour's pipes. If it is None, all ranks take part."""

    def __init__(
        self,
        context: "Context",
        buffers: Sequence[Buffer],
        algorithm: str,
        tags: dict[int, int] | None,
    ) -> None:
        send, recv, send_counts, recv_counts = buffers
        topology, capacity = context.topology, send.nbytes + recv.nbytes
        planner = Planner(topology, context.rank)
        self._is_among_all = tags is None
        self.start_planner: Any = None  # an ms_start_planner, if "fast" may be taken
        tags = dict.fromkeys(range(context.size), 0) if tags is None else tags
        is_planned = algorithm in ("auto", "fast") and topology.nodes > 1 and self._is_among_all
        way = algorithm if is_planned or algorithm == "spread" else "direct"

        peers = np.fromiter(tags, np.intc)
        pipes = planner.pipes(way, capacity, bool(context.fabric), among=peers)
        pipes["tag"] = [tags[peer] for peer in pipes["peer"].tolist()]
        if way != "fast":
            is_remote = topology.node_of[peers] != topology.node_of[context.rank]
            _shrink_small(pipes, send, recv, int(is_remote.sum()))

        most_rows = MOST_BYTES // (context.size + 1)  # rows may have no bytes
        self._counts = {
            "send_counts": _native(send_counts),
            "recv_counts": _native(recv_counts),
            "send_rows": min(send.shape[0], most_rows),
            "recv_rows": min(recv.shape[0], most_rows),
            "row_bytes": math.prod(send.shape[1:]) * send.itemsize,
            "peers": ffi.from_buffer("int[]", peers),
            "tags": ffi.new("int[]", list(tags.values())),
            "peer_count": len(peers),
            "is_spread": way == "spread",
            "pipes_notes": context.size > _MOST_UNPIPED_RANKS,
            "small_bytes": _SMALL_BYTES,
        }
        counts = ffi.new("ms_stream_counts*", self._counts)
        if is_planned:
            self._attach_planner(
                context, counts, algorithm, planner.step_bytes(capacity), send_counts
            )
        super().__init__(
            StepTable(pipes, planner.scratch_bytes(way, capacity)),
            apart(send, recv, keeps_output=True),
            algorithm="direct" if algorithm == "auto" else algorithm,
            in_bytes=True,
            has_common_rounds=True,
            is_replannable=True,
            counts=counts,
        )
        self.buffers += send_counts, recv_counts
        # Neighbours make no statement to agree on, so their ends compare this when they match.
        rows = f"{send.element} in rows of shape {send.shape[1:]}"
        self.native.element = self._fields["element"] = c_string(rows)

    def _attach_planner(
        self, context: "Context", counts: Any, algorithm: str, step_bytes: int, like: Buffer
    ) -> None:
        self._node_of = ffi.from_buffer("int64_t[]", context.topology.node_of)
        asked = ALGORITHMS.index(algorithm)
        fields = {
            "placement": (self._node_of, context.size),
            "rank": context.rank,
            "asked": asked,
            "taken": asked or ALGORITHMS.index("direct"),
            "step_bytes": step_bytes,
            "is_on_gpu": like.place != gpu.HOST,
            "has_fabric": bool(context.fabric),
            "costs": [one.fields for one in alltoall_costs.known(context).for_a_stream()],
        }
        self.start_planner = ffi.new("ms_start_planner*", fields)
        check(lib.ms_start_planner_attach(self.start_planner, counts))

    def watchers(self, rank: int, size: int) -> Any:
        return super().watchers(rank, size if self._is_among_all else 1)


def take_tags(context: "Context", peers: Any) -> dict[int, int]:
    """Numbers the request among those that this rank has made with each of the peers."""
    try:
        ranks = [integer("a peer", peer, 0, context.size - 1) for peer in peers]
    except TypeError:
        raise UsageError(f"peers must be a list of ranks, not {type(peers).__name__}") from None
    tags = {rank: context.requests_with[rank] % _TAGS for rank in ranks}
    context.requests_with.update(tags.keys())
    if len(tags) < len(ranks):
        raise UsageError(f"peers lists rank {max(ranks, key=ranks.count)} more than once")
    return tags


def plan(
    context: "Context",
    send: Any,
    recv: Any,
    algorithm: str,
    send_counts: Any,
    recv_counts: Any,
    tags: dict[int, int] | None = None,
) -> tuple[StreamedBinding, str]:
    source, target, what = rows_of(send, recv, algorithm)
    if tags is not None and algorithm == "fast":
        raise UsageError("algorithm='fast' forwards rows through other ranks, so it takes no peers")
    peers = context.size if tags is None else len(tags)
    sent = _count_array(send_counts, "send_counts", peers, writable=False)
    received = _count_array(recv_counts, "recv_counts", peers, writable=True)
    for name, buffer in (("send", source), ("receive", target)):
        if received.span.overlaps(buffer.span):
            raise UsageError(f"recv_counts overlaps the {name} buffer")
    binding = StreamedBinding(context, (source, target, sent, received), algorithm, tags)
    return binding, f"{what}, with counts made in the stream"
