"""Checks the arguments of a reduce, a gather or a scatter, whose whole vector only the root has."""

from typing import TYPE_CHECKING, Any

from mpistream._arrays.buffers import as_buffer
from mpistream._base.arguments import integer
from mpistream._base.errors import UsageError
from mpistream._requests import blocks
from mpistream._requests.binding import Plan
from mpistream._requests.collectives import Terms, plan, with_blocks
from mpistream._requests.operands import (
    Operands,
    check_same_length,
    is_mpis_in_place,
    nothing_like,
    of_whole_vectors,
    pair,
)
from mpistream.patterns.collectives import ALGORITHMS, Call

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.context import Context

_ANY_ALGORITHM = ALGORITHMS[0]


def _root(context: "Context", root: int, own: Any) -> int:
    root = integer("root", root, 0, context.size - 1)
    if root != context.rank and is_mpis_in_place(own):
        raise UsageError(f"only the root, rank {root}, may pass MPI.IN_PLACE")
    return root


def reduce(context: "Context", send: Any, recv: Any, op: object, root: int) -> Plan:
    root = _root(context, root, send)
    source, target, *_ = terms = Terms.of(send, recv, op, has_target=root == context.rank)
    if root == context.rank:
        check_same_length(source, target)
        operands = of_whole_vectors(source, target)
    else:
        (operands := Operands(source, target)).pack()
    call = Call("reduce", source.length, source.itemsize, root)
    what = f"a reduce of {terms.statement}, root={root}"
    return terms.plan(context, call, operands, _ANY_ALGORITHM, what)


def move_blocks(
    context: "Context", gathers: bool, own: Any, whole: Any, root: int, counts: Any
) -> Plan:
    """Plans a gather or a scatter. `own` is this rank's block, and `whole` the root's vector."""
    root, size = _root(context, root, own), context.size
    own_name, whole_name = ("send", "receive") if gathers else ("receive", "send")
    if root == context.rank:
        own = whole if is_mpis_in_place(own) else own
        ends = pair(own, whole) if gathers else pair(whole, own)
        model = ends[gathers]
        length, counts = model.length, blocks.of_vector(counts, size, model, whole_name)
        if counts is None and length % size:
            raise UsageError(
                f"the {whole_name} buffer's {length} elements do not divide among {size} ranks; "
                "give counts"
            )
    else:
        model = as_buffer(own, f"the {own_name} buffer", writable=not gathers)
        ends = (model, nothing_like(model)) if gathers else (nothing_like(model), model)
        counts = blocks.of_block(counts, size, context.rank, model, own_name)
        length = size * model.length if counts is None else sum(counts)
    call = Call("gather" if gathers else "scatter", length, model.itemsize, root, counts=counts)
    if root == context.rank:
        operands = with_blocks(context, call, *ends, gathers)
    else:
        (operands := Operands(*ends)).pack()
    what = f"a {call.collective} of {length} x {model.element}{blocks.statement(counts)}"
    return plan(context, call, operands, _ANY_ALGORITHM, f"{what}, root={root}")
