"""The arithmetic of the collectives. No transport affects it."""

import functools
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from harness import references
from harness.reducing import INTEGERS, reduce

import mpistream as ms

pytestmark = pytest.mark.only(transport="shm")

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum, "avg": np.add}
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def exact_inputs(ranks, dtype, length):
    """Whose results need no rounding in a float, and wrap in a narrow integer."""
    random = np.random.default_rng(1)
    parts = random.integers(-100, 100, (2, ranks, length))
    return (parts[0] + 1j * parts[1] if "complex" in dtype else parts[0]).astype(dtype)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("op", UFUNCS)
def test_every_type(ctx, op):
    ordered = [*INTEGERS, "float32", "float64"]
    for dtype in ordered + ([] if op in ("min", "max") else ["complex64", "complex128"]):
        inputs = exact_inputs(ctx.size, dtype, 101)
        expected = functools.reduce(UFUNCS[op], inputs)
        if op == "avg" and "int" in dtype:
            expected = [int(Fraction(sum(one), ctx.size)) for one in inputs.T.tolist()]
        elif op == "avg":
            expected = (expected.view(expected.real.dtype) / ctx.size).view(dtype)
        assert np.array_equal(reduce(ctx, inputs[ctx.rank], op), expected), dtype


@pytest.mark.ranks(4)
@pytest.mark.parametrize("name", HALVES)
@pytest.mark.parametrize("algorithm", ["ring", "recursive", "hierarchical-ring", "mpi"])
def test_halves_accumulate_in_float32_and_round_once(ctx, name, algorithm):
    dtype = HALVES[name]
    assert (reduce(ctx, np.full((4, 4), ctx.rank + 1, dtype), "sum", algorithm) == 10).all()

    inputs = (np.random.default_rng(2).integers(-30_000, 30_000, (4, 3001)) / 8).astype(dtype)
    inputs[:, 0] = [60_000, 60_000, -60_000, -60_000]  # which float16 cannot hold half-way
    sums = inputs.astype(np.float32).sum(0)
    assert (functools.reduce(np.add, inputs[:, 1:]) != sums[1:].astype(dtype)).any()
    assert np.array_equal(reduce(ctx, inputs[ctx.rank], "sum", algorithm), sums.astype(dtype))
    own = np.array_split((sums / 4).astype(dtype), 4)[ctx.rank]
    result = reduce(ctx, inputs[ctx.rank], "avg", algorithm, "reduce_scatter_init", len(own))
    assert np.array_equal(result, own)


@pytest.mark.parametrize("name", HALVES)
def test_every_half_is_converted_as_numpy_does(ctx, name):
    """A product of two reaches the subnormals, the ties, infinity and NaN."""
    every = np.arange(2**16, dtype=np.uint16)
    inputs = np.stack([every, np.random.default_rng(3).permutation(every)]).view(HALVES[name])
    with np.errstate(all="ignore"):
        expected = inputs.astype(np.float32).prod(0).astype(inputs.dtype).astype(np.float32)
    result = reduce(ctx, inputs[ctx.rank], "prod").astype(np.float32)
    assert np.array_equal(result, expected, equal_nan=True)


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("op", ["sum", "prod", "min", "max"])
def test_all_ranks_get_the_same_bits(ctx, op):
    oddities = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 0.1, 1e8, 1 / 3], np.float32)
    inputs = np.random.default_rng(4).choice(oddities, (ctx.size, 606))
    for values in [inputs] + ([inputs.view(np.complex64)] if op == "prod" else []):
        result = reduce(ctx, values[ctx.rank], op, "recursive")
        assert len(set(ctx.mpi.allgather(result.tobytes()))) == 1
    assert np.isnan(reduce(ctx, inputs[ctx.rank], op)[np.isnan(inputs).any(0)]).all()


BITS = {"land": np.logical_and, "lor": np.logical_or, "lxor": np.logical_xor}
BITS |= {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}


@pytest.mark.ranks(1, 2, 3)
@pytest.mark.parametrize("algorithm", ["auto", "ring", "mpi"])
def test_logical_and_bitwise_ops_and_bool(ctx, algorithm):
    from mpi4py import MPI

    for dtype in ("bool", "int8", "uint16", "int64"):
        inputs = np.random.default_rng(5).choice([0, 0, 1, 6, -128, 256], (ctx.size, 99))
        inputs, ops = inputs.astype(dtype), BITS | (UFUNCS if dtype == "bool" else {})
        for op in sorted(ops.keys() - {"avg"}):
            result = reduce(ctx, inputs[ctx.rank], getattr(MPI, op.upper()), algorithm)
            assert result.tobytes() == ops[op].reduce(inputs).astype(dtype).tobytes(), (dtype, op)


@pytest.mark.ranks(1)
def test_an_op_that_does_not_suit_is_refused(ctx):
    from mpi4py import MPI

    for dtype, op, words in [
        (bool, "avg", "not defined on bool"),
        (float, "band", "not defined on float64"),
        (float, MPI.LOR, "not defined on float64"),
        (int, MPI.MAXLOC, "not defined on int64: use a structured dtype"),
        (int, MPI.REPLACE, "must be one of"),
    ]:
        with pytest.raises(ms.UsageError, match=words):
            reduce(ctx, np.zeros(3, dtype), op)


@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
def test_mpis_in_place(ctx, step):
    from mpi4py import MPI

    inputs = np.arange(ctx.size * 6 * ctx.size).reshape(ctx.size, -1)
    own = slice(6 * ctx.rank, 6 * ctx.rank + 6)
    for call, expected in {
        "allreduce": inputs.sum(0),
        "reduce_scatter": np.append(inputs.sum(0)[own], inputs[ctx.rank, 6:]),
        "allgather": np.concatenate([row[6 * r : 6 * r + 6] for r, row in enumerate(inputs)]),
        "alltoall": inputs[:, own].ravel(),
    }.items():
        buffer = ctx.array(inputs[ctx.rank].repeat(step))[::step]
        ms.match(request := getattr(ctx.comm, f"{call}_init")(MPI.IN_PLACE, buffer))
        ctx.run(request)
        assert np.array_equal(ctx.read(buffer), expected), call


@pytest.mark.only(stream="host")
@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("code", ["f2", "f4", "f8", "i2", "u8", "c8", "c16"])
def test_either_byte_order_is_reduced(ctx, code):
    inputs = np.abs(exact_inputs(ctx.size, "int64", 60)).astype(code) * (
        1 + 2j if "c" in code else 1
    )
    orders = [(">", ">"), (">", "<"), ("<", ">"), (">", None), ("<>"[ctx.rank % 2], None)]
    for ours, theirs in orders:
        send = inputs[ctx.rank].astype(ours + code).reshape(6, 10)
        recv = np.zeros((60, 2), theirs + code)[:, 1] if theirs else send
        part = np.zeros(60 // ctx.size, (theirs or ours) + code)
        requests = ctx.comm.reduce_scatter_init(send, part), ctx.comm.allreduce_init(send, recv)
        ms.match(*requests)
        for request in requests:
            ctx.run(request)
        assert np.array_equal(recv.ravel(), inputs.sum(0))
        assert np.array_equal(part, np.split(inputs.sum(0), ctx.size)[ctx.rank])


@pytest.mark.ranks(1, 2, 4)
@pytest.mark.parametrize("shape", [(4,), (2, 4), (6, 5, 4)], ids=str)
def test_a_halo_reduction_of_halves_rounds_once(ctx, shape):
    grid = ms.Grid(ctx.comm, shape, ghost=2)
    cells = references.sources(shape, grid.ghost, grid.periodic, grid.owned)
    values = np.random.default_rng(ctx.rank).integers(-2000, 2000, (*cells.shape, 2))
    dtypes = ["f2", "f8", *[ml_dtypes.bfloat16, ">f4", ">i4"] * (ctx.queue.stream is None)]
    fields = [ctx.array(values.astype(dtype)) for dtype in dtypes]
    ms.match(request := grid.halo_reduce_init(*fields))
    ctx.run(request)
    for field in map(ctx.read, fields):
        sums = np.zeros((np.prod(shape), 2))
        for indices, given in ctx.mpi.allgather((cells, values.astype(field.dtype).astype(float))):
            np.add.at(sums, indices, given)
        assert np.array_equal(field[grid.block], sums[cells[grid.block]].astype(field.dtype))


@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("op", ["sum", "max"])
def test_so_does_one_on_a_mesh(ctx, op):
    random, owned = np.random.default_rng(6), 20
    wanted = random.integers(0, owned, (ctx.size, ctx.size, 15))  # by reader, and by owner
    values = random.integers(-2000, 2000, (ctx.size, owned + 15 * ctx.size))
    ghosts = np.arange(owned, values.shape[1]).reshape(ctx.size, -1)
    mesh = ms.Mesh(ctx.comm, dict(enumerate(wanted[:, ctx.rank])), dict(enumerate(ghosts)))
    field, expected = ctx.array(values[ctx.rank].astype("f2")), values[ctx.rank].copy()
    ms.match(request := mesh.halo_reduce_init(field, op=op))
    ctx.run(request)
    UFUNCS[op].at(expected, wanted[:, ctx.rank], values[:, ghosts[ctx.rank]])
    assert np.array_equal(ctx.read(field), expected.astype("f2"))
