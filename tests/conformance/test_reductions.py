"""The arithmetic of the collectives. No transport affects it."""

import functools

import ml_dtypes
import numpy as np
import pytest

import mpistream as ms

pytestmark = pytest.mark.only(transport="shm")

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum, "avg": np.add}
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


class Bfloat16:
    """A uint16 array's memory, as a CuPy that is new enough to have the type would show it."""

    dtype = np.dtype(ml_dtypes.bfloat16)

    def __init__(self, bits):
        self.bits = bits
        self.__cuda_array_interface__ = {
            "shape": bits.shape,
            "typestr": "<V2",
            "data": (bits.data.ptr, False),
            "version": 3,
        }


def reduce(ctx, values, op, algorithm="auto", init="allreduce_init", length=None):
    is_lent = values.dtype == ml_dtypes.bfloat16 and ctx.queue.stream is not None
    stored = values.view(np.uint16) if is_lent else values
    source, result = ctx.array(stored), ctx.array(np.zeros_like(stored)[:length])
    buffers = map(Bfloat16, (source, result)) if is_lent else (source, result)
    with getattr(ctx.comm, init)(*buffers, op, algorithm) as request:
        ms.match(request)
        ctx.run(request)
    return ctx.read(result).view(values.dtype)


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
            expected = (expected - np.fmod(expected, ctx.size)) // ctx.size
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
