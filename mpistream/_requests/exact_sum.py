"""A sum of floats that is rounded only once, and so has the same bits on any number of ranks.

Each rank adds its terms into one long integer (native/base/codec/exact_sum.hpp). The ranks
all-reduce its digits, and each rounds the result.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mpistream._arrays import gpu
from mpistream._arrays.buffers import as_buffer
from mpistream._arrays.reductions import Reduction
from mpistream._arrays.scratch import scratch_like
from mpistream._base.errors import UsageError
from mpistream._base.native import ffi, lib
from mpistream._requests.binding import Plan, VectorBinding
from mpistream._requests.compressed import REALS, real_of
from mpistream._requests.operands import Operands
from mpistream.patterns import collectives

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.context import Context

_PASSES_BEFORE = 2  # the rounds in front of the all-reduce


def _operands(terms: Any, total: Any) -> Operands:
    source = as_buffer(terms, "terms", writable=False).as_numbers()
    target = as_buffer(total, "total", writable=True).as_numbers()
    if source.element not in REALS:
        raise UsageError(f"terms has dtype {source.element}: use one of {', '.join(REALS)}")
    if target.element not in ("float64", "float32") or target.length != 1:
        raise UsageError(
            f"total must be one float64 or float32, not {target.length} x {target.element}"
        )
    operands = Operands(source, target)
    operands.pack()
    operands.align()
    return operands


def plan(context: "Context", terms: Any, total: Any) -> Plan:
    vectors, topology = _operands(terms, total), context.topology
    source, target = vectors.input, vectors.output
    model = target._replace(shape=(lib.MS_SUM_WORDS,), itemsize=8, element="int64")
    digits, workspace = scratch_like(model), scratch_like(model)

    call = collectives.Call("allreduce", model.length, model.itemsize, in_place=True)
    algorithm = context.dispatcher.choose(call, topology, vectors.place != gpu.HOST, False)
    table = collectives.schedule(call, algorithm, topology, context.rank)
    steps = table.steps.copy()
    steps["round"] += _PASSES_BEFORE
    bound = VectorBinding(
        replace(table, steps=steps),
        Operands(digits, digits, before=vectors.before, after=vectors.after),
        algorithm=algorithm,
        reduction=Reduction.of("sum", digits, context.size),
        is_synchronizing=True,
    )
    bound.buffers += [source, target, workspace]

    shared = {
        "codec": lib.MS_CODEC_EXACT_SUM,
        "count": source.length,
        "input": ffi.cast("void*", source.address),
        "input_type": real_of(source),
        "workspace": ffi.cast("void*", workspace.address),
        "encoded": ffi.cast("char*", digits.address),
        "output": ffi.cast("void*", target.address),
        "output_type": real_of(target),
    }
    last = int(steps["round"].max(initial=_PASSES_BEFORE)) + 1
    passes = [(0, lib.MS_SUM_ADD), (1, lib.MS_SUM_CARRY), (last, lib.MS_SUM_ROUND)]
    bound.add_codings(
        [shared | {"round": when, "pass": kind} for when, kind in passes[source.length == 0 :]]
    )
    return bound, f"an exact sum into {target.element}"
