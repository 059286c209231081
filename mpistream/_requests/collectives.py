"""Checks the arguments of a collective, chooses its algorithm, and binds its schedule."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from mpistream._arrays import gpu, reductions
from mpistream._arrays.buffers import Buffer, as_buffer
from mpistream._arrays.reductions import Reduction
from mpistream._base.arguments import integer, one_of
from mpistream._base.errors import UsageError
from mpistream._requests import compressed
from mpistream._requests.binding import Plan, VectorBinding
from mpistream._requests.operands import (
    NO_BUFFER,
    Operands,
    check_same_length,
    is_mpis_in_place,
    is_same_view,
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

_ALGORITHMS = ("auto", *collectives.ALGORITHMS, "mpi")
_MOST_DECISIONS = 64
_LEAST_SYNCHRONIZING = {"barrier": 0, "allreduce": 1, "bcast": math.inf}
_call = lru_cache(maxsize=64)(Call)  # which takes longer to make than to find


def _choice(algorithm: str, chosen: str | None) -> str:
    return f"algorithm={algorithm!r}" + (f" ({chosen})" if chosen != algorithm else "")


def _decide(
    context: "Context", call: Call, algorithm: str, reduction: Reduction | None, on_gpu: bool
) -> tuple[Call, str, StepTable | None]:
    """Returns the whole call, its algorithm, and its table unless that algorithm is "mpi"."""
    from mpistream._requests import mpi_collectives

    topology = context.topology
    if reduction is not None:
        call = replace(call, is_wide=reduction.is_wide(topology.size), widening=reduction.widening)
    obstacle = mpi_collectives.obstacle(call)
    if algorithm == "auto":
        # MPI's own collective would bypass MLCC's congestion window.
        may_use_mpi = obstacle is None and context.mlcc is None
        algorithm = context.dispatcher.choose(call, topology, on_gpu, may_use_mpi)
    if algorithm != "mpi":
        return call, algorithm, collectives.schedule(call, algorithm, topology, context.rank)
    if obstacle is not None:
        raise UsageError(f"algorithm='mpi' cannot be used: {obstacle}")
    return call, algorithm, None


def _plan(
    context: "Context",
    call: Call,
    operands: Operands,
    algorithm: str,
    what: str,
    reduction: Reduction | None = None,
) -> Plan:
    one_of("algorithm", algorithm, _ALGORITHMS)
    key = call, algorithm, reduction, operands.place != gpu.HOST
    if (decision := context.decisions.get(key)) is None:
        if len(context.decisions) == _MOST_DECISIONS:
            context.decisions.clear()
        decision = context.decisions[key] = _decide(context, *key)
    call, chosen, table = decision
    # Where every rank's result needs every other's data, none can finish before all have begun.
    least = _LEAST_SYNCHRONIZING.get(call.collective, context.size)
    options: dict[str, Any] = {"algorithm": chosen, "is_synchronizing": call.length >= least}
    if table is not None:
        bound = VectorBinding(table, operands, reduction=reduction, **options)
        bound.may_repeat = True
    else:
        from mpistream._requests import mpi_collectives

        bound = mpi_collectives.bind(context, call, operands, reduction, **options)
    return bound, f"{what}, {_choice(algorithm, chosen)}"


def barrier(context: "Context", algorithm: str) -> Plan:
    return _plan(context, Call("barrier"), Operands(NO_BUFFER, NO_BUFFER), algorithm, "a barrier")


def bcast(context: "Context", buf: Any, root: int, algorithm: str) -> Plan:
    root = integer("root", root, 0, context.size - 1)
    is_root = root == context.rank
    buffer = as_buffer(buf, "the buffer", writable=not is_root)
    operands = Operands(NO_BUFFER, buffer)
    if not buffer.is_contiguous:
        operands.stage_output(is_read=is_root, is_written=not is_root)
    call = _call("bcast", buffer.length, buffer.itemsize, root)
    what = f"a broadcast of {buffer.length} x {buffer.element}, root={root}"
    return _plan(context, call, operands, algorithm, what)


def _with_blocks(context: "Context", send: Buffer, recv: Buffer, gathers: bool) -> Operands:
    part, vector = (send, recv) if gathers else (recv, send)
    own = collectives.block(vector.length, context.size, context.rank)
    if part.length != own.stop - own.start and not is_same_view(send, recv):
        names = ("send", "receive") if gathers else ("receive", "send")
        raise UsageError(
            f"the {names[0]} buffer has {part.length} elements, but rank {context.rank}'s block of "
            f"the {names[1]} buffer's {vector.length}, among {context.size} ranks, "
            f"has {own.stop - own.start}"
        )
    return of_block_and_vector(send, recv, own, gathers)


def allgather(context: "Context", send: Any, recv: Any, algorithm: str) -> Plan:
    source, target = pair(send, recv)
    operands = _with_blocks(context, source, target, gathers=True)
    call = _call("allgather", target.length, target.itemsize, in_place=operands.is_in_place)
    what = f"an all-gather into {target.length} x {target.element}"
    return _plan(context, call, operands, algorithm, what)


def reduce_scatter(context: "Context", send: Any, recv: Any, op: object, algorithm: str) -> Plan:
    source, target = pair(send, recv, reduces=True)
    op = reductions.op_name(op)
    if is_mpis_in_place(send):
        own = collectives.block(target.length, context.size, context.rank)
        operands = of_vector_and_its_head(target, own.stop - own.start)
    else:
        operands = _with_blocks(context, source, target, gathers=False)
    what = f"a reduce-scatter of {source.length} x {source.element}, op={op!r}"
    call = _call("reduce_scatter", source.length, source.itemsize, in_place=operands.is_in_place)
    return _plan(context, call, operands, algorithm, what, Reduction.of(op, source, context.size))


def allreduce(
    context: "Context",
    send: Any,
    recv: Any,
    op: object,
    algorithm: str,
    compressor: Compressor | None,
) -> Plan:
    source, target = pair(send, recv, reduces=True)
    op = reductions.op_name(op)
    if compressor is not None:
        compressed.check(compressor, source, op, algorithm)
    check_same_length(source, target)
    operands = of_whole_vectors(source, target)
    what = f"an all-reduce of {source.length} x {source.element}, op={op!r}"
    if compressor is None:
        call = _call("allreduce", source.length, source.itemsize, in_place=operands.is_in_place)
        reduction = Reduction.of(op, source, context.size)
        return _plan(context, call, operands, algorithm, what, reduction)
    one_of("algorithm", algorithm, _ALGORITHMS)
    operands.align()
    like = recv if is_mpis_in_place(send) else send
    bound = compressed.CompressedBinding(
        context, compressor, operands, like=like, op=op, algorithm=algorithm
    )
    what += f", compressor={compressor!r}, {_choice(algorithm, bound.algorithm)}"
    return bound, what
