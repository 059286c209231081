"""From the arguments of a collective to its plan."""

from typing import TYPE_CHECKING, Any

from mpistream._arrays import reductions
from mpistream._arrays.buffers import Buffer, as_buffer
from mpistream._arrays.reductions import Reduction
from mpistream._base.arguments import integer, one_of
from mpistream._base.errors import UsageError
from mpistream._requests import compressed
from mpistream._requests.flat import Flat
from mpistream._requests.operands import (
    NO_BUFFER,
    Operands,
    apart,
    check_alike,
    check_same_length,
    is_mpis_in_place,
    is_same_view,
    of_block_and_vector,
    of_vector_and_its_head,
    of_whole_vectors,
    pair,
)
from mpistream._runtime import gpu
from mpistream.compression import Compressor
from mpistream.patterns import collectives, flat
from mpistream.patterns.collectives import Call
from mpistream.schedules import Schedule

if TYPE_CHECKING:
    from mpistream._api.comm import Comm, Plan

_ALGORITHMS = ("auto", *collectives.ALGORITHMS, "mpi")


def _choice(algorithm: str, chosen: str | None) -> str:
    return f"algorithm={algorithm!r}" + (f" ({chosen})" if chosen != algorithm else "")


def _plan(
    comm: "Comm",
    call: Call,
    operands: Operands,
    algorithm: str,
    what: str,
    reduction: Reduction | None = None,
) -> "Plan":
    from mpistream._requests import library

    one_of("algorithm", algorithm, _ALGORITHMS)
    context, obstacle = comm._open_context(), library.obstacle(call)
    chosen = algorithm
    if algorithm == "auto":
        on_gpu = operands.place != gpu.HOST
        # MPI's own collective would bypass the window.
        may_use_mpi = obstacle is None and context.sharing.mlcc is None
        chosen = context.dispatcher.choose(call, context.topology, on_gpu, may_use_mpi)
    # Where every rank's result needs every other's data, none can finish before all have begun.
    least = {"barrier": 0, "allreduce": 1}.get(call.collective, comm.size)
    is_synchronizing = call.collective != "bcast" and call.length >= least
    options: dict[str, Any] = {"algorithm": chosen, "is_synchronizing": is_synchronizing}
    if chosen != "mpi":
        schedule = collectives.schedule(call, chosen, context.topology, comm.rank)
        bound = Flat(schedule, operands, reduction=reduction, **options)
    elif obstacle is None:
        bound = library.bind(call, operands, reduction, comm.rank, comm.size, **options)
    else:
        raise UsageError(f"algorithm='mpi' cannot be used: {obstacle}")
    return bound, [operands.input, operands.output], f"{what}, {_choice(algorithm, chosen)}"


def barrier(comm: "Comm", algorithm: str) -> "Plan":
    return _plan(comm, Call("barrier"), Operands(NO_BUFFER, NO_BUFFER), algorithm, "a barrier")


def bcast(comm: "Comm", buf: Any, root: int, algorithm: str) -> "Plan":
    root = integer("root", root, 0, comm.size - 1)
    is_root = root == comm.rank
    buffer = as_buffer(buf, "the buffer", writable=not is_root)
    operands = Operands(NO_BUFFER, buffer)
    if not buffer.is_contiguous:
        operands.stage_output(is_read=is_root, is_written=not is_root)
    call = Call("bcast", buffer.length, buffer.itemsize, root)
    what = f"a broadcast of {buffer.length} x {buffer.element}, root={root}"
    return _plan(comm, call, operands, algorithm, what)


def _with_blocks(comm: "Comm", send: Buffer, recv: Buffer, gathers: bool) -> Operands:
    part, vector = (send, recv) if gathers else (recv, send)
    own = collectives.block(vector.length, comm.size, comm.rank)
    if part.length != own.stop - own.start and not is_same_view(send, recv):
        names = ("send", "receive") if gathers else ("receive", "send")
        raise UsageError(
            f"the {names[0]} buffer has {part.length} elements, but rank {comm.rank}'s block of "
            f"the {names[1]} buffer's {vector.length}, among {comm.size} ranks, "
            f"has {own.stop - own.start}"
        )
    return of_block_and_vector(send, recv, own, gathers)


def allgather(comm: "Comm", send: Any, recv: Any, algorithm: str) -> "Plan":
    source, target = pair(send, recv)
    operands = _with_blocks(comm, source, target, gathers=True)
    call = Call("allgather", target.length, target.itemsize, in_place=operands.is_in_place)
    what = f"an all-gather into {target.length} x {target.element}"
    return _plan(comm, call, operands, algorithm, what)


def _reduce(
    comm: "Comm", name: Any, source: Buffer, operands: Operands, op: str, algorithm: str, what: str
) -> "Plan":
    reduction = Reduction.of(op, source, comm.size)
    call = Call(
        name,
        source.length,
        source.itemsize,
        is_wide=reduction.is_wide(comm.size),
        in_place=operands.is_in_place,
        widening=reduction.widening,
    )
    return _plan(comm, call, operands, algorithm, what, reduction)


def reduce_scatter(comm: "Comm", send: Any, recv: Any, op: object, algorithm: str) -> "Plan":
    source, target = pair(send, recv, reduces=True)
    op = reductions.op_name(op)
    if is_mpis_in_place(send):
        own = collectives.block(target.length, comm.size, comm.rank)
        operands = of_vector_and_its_head(target, own.stop - own.start)
    else:
        operands = _with_blocks(comm, source, target, gathers=False)
    what = f"a reduce-scatter of {source.length} x {source.element}, op={op!r}"
    return _reduce(comm, "reduce_scatter", source, operands, op, algorithm, what)


def allreduce(
    comm: "Comm", send: Any, recv: Any, op: object, algorithm: str, compressor: Compressor | None
) -> "Plan":
    source, target = pair(send, recv, reduces=True)
    op = reductions.op_name(op)
    if compressor is not None:
        compressed.check(compressor, source, op, algorithm)
    check_same_length(source, target)
    operands = of_whole_vectors(source, target)
    what = f"an all-reduce of {source.length} x {source.element}, op={op!r}"
    if compressor is None:
        return _reduce(comm, "allreduce", source, operands, op, algorithm, what)
    one_of("algorithm", algorithm, _ALGORITHMS)
    operands.align()
    like = recv if is_mpis_in_place(send) else send
    bound = compressed.CompressedFlat(
        comm._open_context(), comm.rank, compressor, operands, like=like, op=op, algorithm=algorithm
    )
    what += f", compressor={compressor!r}, {_choice(algorithm, bound.algorithm)}"
    return bound, [source, target], what


def custom(comm: "Comm", schedule: Schedule, send: Any, recv: Any, op: object) -> "Plan":
    if not isinstance(schedule, Schedule):
        raise UsageError(f"schedule must be an ms.schedules.Schedule, not {schedule!r}")
    if (schedule.rank, schedule.size) != (comm.rank, comm.size):
        raise UsageError(
            f"the schedule is for rank {schedule.rank} of {schedule.size}, "
            f"but this is rank {comm.rank} of {comm.size}"
        )
    source = NO_BUFFER if send is None else as_buffer(send, "the send buffer", writable=False)
    target = NO_BUFFER if recv is None else as_buffer(recv, "the receive buffer", writable=True)
    source = target.run(slice(0, 0)) if send is None else source
    target = source.run(slice(0, 0)) if recv is None else target
    table, op, reduction = schedule._flat(), reductions.op_name(op), None
    if op == "avg" or table.steps["with_buffer"].any():
        source, target = source.as_numbers(), target.as_numbers()
        reduction = Reduction.of(op, target, comm.size)
    check_alike(source, target)
    if (source.length, target.length) != schedule._lengths:
        raise UsageError(
            "the schedule has an input of {} elements and an output of {}, but the buffers "
            "have {} and {}".format(*schedule._lengths, source.length, target.length)
        )
    if reduction and reduction.divisor:
        table = flat.in_wide(table, source.length, target.length)
        reduction = reduction.with_wide_total()
    operands = apart(source, target, keeps_output=True)
    bound = Flat(table, operands, reduction=reduction)
    return bound, [source, target], f"a schedule on {target.element}, op={op!r}"
