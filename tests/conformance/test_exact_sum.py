"""Exact sums, against rational arithmetic."""

import ctypes
import math
from fractions import Fraction

import numpy as np
import pytest

import mpistream as ms

host_only = pytest.mark.only(stream="host")
LARGEST, LEAST = np.finfo(float).max, 5e-324


def exact(terms):
    if not np.isfinite(terms).all():
        return sum(terms[~np.isfinite(terms)].tolist())
    try:
        return math.fsum(terms.tolist())
    except OverflowError:  # which fsum also raises for a partial sum
        total = sum(map(Fraction, terms.tolist()))
        is_finite = abs(total) < Fraction(LARGEST) + 2**970
        return float(total) if is_finite else math.inf * (1 if total > 0 else -1)


def cases(random, length):
    """Each fills the terms of all ranks."""
    yield random.normal(size=length)
    for low, high in [(-30, 30), (-90, 90), (-1074, 1023), (-1074, -1000), (1000, 1023)]:
        terms = np.ldexp(random.uniform(-1, 1, length), random.integers(low, high, length))
        yield terms
        terms[length // 2 + 1 :] = -terms[: length - length // 2 - 1]
        yield random.permutation(terms)
    yield np.full(length, np.nextafter(2.0, 0))
    for few in [
        [-0.0],
        [1, 2**-53],
        [1, 2**-53, LEAST],
        [-1 - 2**-52, -(2**-53)],
        [1, -(2**-54), -LEAST],
        [LEAST, LEAST, 2.0**-1022, 2.0**-1021],
        [LARGEST, LARGEST, -LARGEST],
        [LARGEST, 2.0**970],
        [LARGEST, 2.0**970, -LEAST],
        [-LARGEST] * 5,
        [np.inf, 1],
        [-np.inf, LARGEST, LARGEST],
        [np.inf, -np.inf],
        [np.nan, np.inf],
    ]:
        yield random.permutation(np.pad(np.array(few, float), (0, length - len(few))))


@pytest.mark.ranks(1, 2, 3, 4)
@pytest.mark.parametrize("length", [5, 9001])
def test_it_is_the_exact_sum_rounded_once(ctx, length):
    ends = np.sort(
        [0, length, *np.random.default_rng(ctx.size).integers(length, size=ctx.size - 1)]
    )
    own = slice(*ends[ctx.rank : ctx.rank + 2])
    terms, total = ctx.array(np.zeros(length)[own]), ctx.array([7.0])
    ms.match(request := ctx.comm.exact_sum_init(terms, total))
    for whole in cases(np.random.default_rng(0), length):
        ctx.queue.enqueue_kernel(ctx.kernels.copy, terms, ctx.array(whole[own]))
        ctx.run(request)
        assert float(ctx.read(total)[0]).hex() == float(exact(whole)).hex()


@host_only
def test_the_other_byte_order(ctx):
    test_other_types_and_layouts(ctx, ">f8")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_other_types_and_layouts(ctx, dtype):
    whole = np.random.default_rng(0).normal(size=(2, 70, 40)).astype(dtype)
    field = ctx.array(whole[ctx.rank])
    for kind in (np.float64, np.float32):
        total = ctx.array(np.zeros((), kind))
        ms.match(request := ctx.comm.exact_sum_init(field[1:-1, 1:-1], total))
        ctx.run(request)
        assert ctx.read(total) == kind(exact(whole[:, 1:-1, 1:-1].ravel()))


def test_a_rank_may_have_no_terms_and_the_total_may_be_a_term(ctx):
    values = ctx.array([0.1, 0.2, 0.3])
    ms.match(request := ctx.comm.exact_sum_init(values[: 3 * ctx.rank], values[:1]))
    ctx.run(request)
    assert ctx.read(values)[0] == 0.6


@host_only
@pytest.mark.ranks(1)
def test_the_threads_rounding_mode_does_not_matter(ctx):
    whole, total = next(cases(np.random.default_rng(0), 4000)) ** 9, np.zeros(1)
    ms.match(request := ctx.comm.exact_sum_init(whole, total))
    set_rounding, upward = ctypes.CDLL("libm.so.6").fesetround, 0x800
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_kernel(set_rounding, upward)
        ctx.queue.enqueue(request)
        ctx.queue.enqueue_kernel(set_rounding, 0)
    ctx.queue.enqueue_graph(graph)
    ctx.queue.synchronize()
    assert total[0] == exact(whole)


def test_bad_arguments_raise_on_every_rank(ctx):
    terms, total = ctx.array(np.zeros(3)), ctx.array([0.0])
    for arguments in [(ctx.array([1]), total), (terms, terms), (terms, ctx.array([0])), (terms, 0)]:
        with pytest.raises(ms.UsageError if ctx.rank else ms.MatchError, match=r"terms|total"):
            ms.match(ctx.comm.exact_sum_init(*(arguments if ctx.rank else (terms, total))))
    ctx.assert_usable()
