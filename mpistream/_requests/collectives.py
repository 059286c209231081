"""Checks the arguments of a collective, chooses its algorithm, and binds its schedule."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from mpistream._arrays import gpu, reductions
from mpistream._arrays.buffers import Buffer, as_buffer
from mpistream._arrays.reductions import Reduction
from mpistream._base.arguments import integer, one_of
from mpistream._base.errors import UsageError
from mpistream._requests import blocks, compressed, located, nccl_collectives
from mpistream._requests.binding import Plan, VectorBinding
from mpistream._requests.operands import (
    NO_BUFFER,
    Operands,
    check_same_length,
    is_mpis_in_place,
    is_same_view,
    nothing_like,
    of_block_and_vector,
    of_vector_and_its_head,
    of_whole_vectors,
    pair,
)
from mpistream.compression import Compressor
from mpistream.patterns import collectives
from mpistream.patterns.collectives import Call
from mpistream.patterns.steps import StepTable

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.context import Context

_ALGORITHMS = ("auto", *collectives.ALGORITHMS, "mpi", "nccl")
_MOST_DECISIONS = 64
_call = lru_cache(maxsize=64)(Call)  # which takes longer to make than to find


def _choice(algorithm: str, chosen: str | None) -> str:
    return f"algorithm={algorithm!r}" + (f" ({chosen})" if chosen != algorithm else "")


def _decide(
    context: "Context",
    call: Call,
    algorithm: str,
    reduction: Reduction | None,
    on_gpu: bool,
    has_nccl: bool,
) -> tuple[Call, str, StepTable | None]:
    """Returns the whole call, its algorithm, and its table unless a library runs it."""
    from mpistream._requests import mpi_collectives

    topology = context.topology
    if reduction is not None:
        call = replace(call, is_wide=reduction.is_wide(topology.size), widening=reduction.widening)
    if call.collective in collectives.ROOTED:
        return call, algorithm, collectives.schedule(call, algorithm, topology, context.rank)
    obstacle = mpi_collectives.obstacle(call)
    nccls = nccl_collectives.obstacle(call, reduction, topology.size, on_gpu)
    if algorithm == "auto":
        # MPI's own collective would bypass MLCC's congestion window.
        may_use_mpi = obstacle is None and context.mlcc is None
        even = replace(call, counts=None)
        is_plain = context.mlcc is None and context.priority == "normal"  # NCCL knows neither.
        is_exact = nccl_collectives.has_our_result(reduction, topology.size)
        may_use_nccl = has_nccl and nccls is None and is_plain and is_exact
        algorithm = context.dispatcher.choose(even, topology, on_gpu, may_use_mpi, may_use_nccl)
    if algorithm not in ("mpi", "nccl"):
        return call, algorithm, collectives.schedule(call, algorithm, topology, context.rank)
    if obstacle := obstacle if algorithm == "mpi" else nccls:
        raise UsageError(f"algorithm={algorithm!r} cannot be used: {obstacle}")
    return call, algorithm, None


def _is_synchronizing(call: Call, size: int) -> bool:
    """Whether every rank's result needs every other's data, so none finishes before all begin."""
    if call.collective in ("allgather", "reduce_scatter"):
        return all(call.counts) if call.counts else call.length >= size
    return call.collective == "barrier" or (call.collective == "allreduce" and call.length > 0)


def plan(
    context: "Context",
    call: Call,
    operands: Operands,
    algorithm: str,
    what: str,
    reduction: Reduction | None = None,
) -> Plan:
    one_of("algorithm", algorithm, _ALGORITHMS)
    key = call, algorithm, reduction, operands.place != gpu.HOST, context.nccl_choices > 0
    if (decision := context.decisions.get(key)) is None:
        if len(context.decisions) == _MOST_DECISIONS:
            context.decisions.clear()
        decision = context.decisions[key] = _decide(context, *key)
    call, chosen, table = decision
    options: dict[str, Any] = {
        "algorithm": None if call.collective in collectives.ROOTED else chosen,
        "is_synchronizing": _is_synchronizing(call, context.size),
    }
    if table is not None:
        bound = VectorBinding(table, operands, reduction=reduction, **options)
        bound.may_repeat = True
    elif chosen == "nccl":
        context.nccl_choices -= algorithm == "auto"
        bound = nccl_collectives.NcclBinding(context, call, operands, reduction)
    else:
        from mpistream._requests import mpi_collectives

        bound = mpi_collectives.bind(context, call, operands, reduction, **options)
    return bound, f"{what}, {_choice(algorithm, chosen)}" if bound.algorithm else what


class Terms(NamedTuple):
    """A reduction's buffers and op, as its schedule sees them."""

    source: Buffer
    target: Buffer
    op: str
    statement: str
    staging: located.Staging | None = None

    @classmethod
    def of(cls, send: Any, recv: Any, op: object, has_target: bool = True) -> "Terms":
        if has_target:
            source, target = pair(send, recv, reduces=True)
        else:
            source = as_buffer(send, "the send buffer", writable=False).as_numbers()
            target = nothing_like(source)
        name = reductions.op_name(op, located.OPS)
        statement = f"{source.length} x {source.element}, op={name!r}"
        if name not in located.OPS:
            return cls(source, target, name, statement)
        staging = located.Staging(name, recv if is_mpis_in_place(send) else send, source, target)
        return cls(staging.source, staging.target, located.OPS[name], statement, staging)

    def plan(
        self, context: "Context", call: Call, operands: Operands, algorithm: str, what: str
    ) -> Plan:
        if self.staging is not None:
            self.staging.surround(operands)
        reduction = Reduction.of(self.op, self.source, context.size)
        return plan(context, call, operands, algorithm, what, reduction)


def barrier(context: "Context", algorithm: str) -> Plan:
    return plan(context, Call("barrier"), Operands(NO_BUFFER, NO_BUFFER), algorithm, "a barrier")


def bcast(context: "Context", buf: Any, root: int, algorithm: str) -> Plan:
    root = integer("root", root, 0, context.size - 1)
    is_root = root == context.rank
    buffer = as_buffer(buf, "the buffer", writable=not is_root)
    operands = Operands(NO_BUFFER, buffer)
    if not buffer.is_contiguous:
        operands.stage_output(is_read=is_root, is_written=not is_root)
    call = _call("bcast", buffer.length, buffer.itemsize, root)
    what = f"a broadcast of {buffer.length} x {buffer.element}, root={root}"
    return plan(context, call, operands, algorithm, what)


def with_blocks(
    context: "Context", call: Call, send: Buffer, recv: Buffer, gathers: bool
) -> Operands:
    part, vector = (send, recv) if gathers else (recv, send)
    own = call.block(context.size, context.rank)
    if part.length != own.stop - own.start and not is_same_view(send, recv):
        names = ("send", "receive") if gathers else ("receive", "send")
        raise UsageError(
            f"the {names[0]} buffer has {part.length} elements, but rank {context.rank}'s block of "
            f"the {names[1]} buffer's {vector.length}, among {context.size} ranks, "
            f"has {own.stop - own.start}"
        )
    return of_block_and_vector(send, recv, own, gathers)


def allgather(context: "Context", send: Any, recv: Any, algorithm: str, counts: Any) -> Plan:
    source, target = pair(send, recv)
    counts = blocks.of_vector(counts, context.size, target, "receive")
    call = partial(_call, "allgather", target.length, target.itemsize, counts=counts)
    operands = with_blocks(context, call(), source, target, gathers=True)
    what = f"an all-gather into {target.length} x {target.element}{blocks.statement(counts)}"
    return plan(context, call(in_place=operands.is_in_place), operands, algorithm, what)


def reduce_scatter(
    context: "Context", send: Any, recv: Any, op: object, algorithm: str, counts: Any
) -> Plan:
    source, target, *_ = terms = Terms.of(send, recv, op)
    counts = blocks.of_vector(counts, context.size, source, "send")
    call = partial(_call, "reduce_scatter", source.length, source.itemsize, counts=counts)
    if is_mpis_in_place(send):
        own = call().block(context.size, context.rank)
        operands = of_vector_and_its_head(target, own.stop - own.start)
    else:
        operands = with_blocks(context, call(), source, target, gathers=False)
    what = f"a reduce-scatter of {terms.statement}{blocks.statement(counts)}"
    return terms.plan(context, call(in_place=operands.is_in_place), operands, algorithm, what)


def allreduce(
    context: "Context",
    send: Any,
    recv: Any,
    op: object,
    algorithm: str,
    compressor: Compressor | None,
) -> Plan:
    source, target, *_ = terms = Terms.of(send, recv, op)
    if compressor is not None:
        compressed.check(compressor, source, terms.op, algorithm)
    check_same_length(source, target)
    operands = of_whole_vectors(source, target)
    what = f"an all-reduce of {terms.statement}"
    if compressor is None:
        call = _call("allreduce", source.length, source.itemsize, in_place=operands.is_in_place)
        return terms.plan(context, call, operands, algorithm, what)
    one_of("algorithm", algorithm, _ALGORITHMS)
    operands.align()
    like = recv if is_mpis_in_place(send) else send
    bound = compressed.CompressedBinding(
        context, compressor, operands, like=like, op=terms.op, algorithm=algorithm
    )
    what += f", compressor={compressor!r}, {_choice(algorithm, bound.algorithm)}"
    return bound, what
