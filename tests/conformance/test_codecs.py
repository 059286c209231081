"""The arithmetic of the compressors, against NumPy. No transport affects it."""

from dataclasses import replace
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from harness import compressors as model

import mpistream as ms
from mpistream.compression import BFloat16, Float16, Int8, OneBit, TopK

pytestmark = pytest.mark.only(transport="shm")

EVERY = [Float16(), BFloat16(), Int8(), OneBit(), TopK(0.03)]
each_compressor = pytest.mark.parametrize("compressor", EVERY, ids=lambda one: type(one).__name__)


class Reducer:
    """An all-reduce in place. Calling it with every rank's input returns the result."""

    def __init__(self, ctx, compressor, length, op="sum", dtype=np.float32):
        self.ctx, self.array = ctx, ctx.array(np.zeros(length, dtype))
        self.request = ctx.comm.allreduce_init(self.array, self.array, op, compressor=compressor)
        ms.match(self.request)

    def __call__(self, inputs):
        self.array[...] = self.ctx.array(inputs[self.ctx.rank])
        self.ctx.array([0])  # which waits for a GPU's copy
        self.ctx.run(self.request)
        return self.ctx.read(self.array)

    @property
    def residual(self):
        return self.ctx.read(self.request.residual)


def gradients(ctx, length, seed=0):
    """Their size changes along the vector, as a model's do."""
    normal = np.random.default_rng(seed).standard_normal((ctx.size, length))
    return (normal * np.geomspace(1e-6, 10, length)).astype(np.float32)


def assert_same(compressor, got, expected):
    """Exactly, but for the rounding of one bit's means."""
    tolerance = 1e-5 * np.abs(expected).max(initial=0) if isinstance(compressor, OneBit) else 0
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance + 1e-6 * bool(tolerance))


@pytest.mark.ranks(1, 2)
@each_compressor
def test_results_and_residuals(ctx, compressor):
    for length, op in [(0, "sum"), (1, "avg"), (512, "sum"), (2049, "sum"), (19_001, "avg")]:
        reduce = Reducer(ctx, compressor, length, op)
        assert (reduce.residual.shape, reduce.residual.dtype) == ((length,), np.float32)
        assert type(reduce.request.residual) is type(reduce.array)
        for step in range(2):
            given = gradients(ctx, length, step)
            values = given + ctx.mpi.allgather(reduce.residual)
            expected, errors = model.all_reduce(compressor, values, ctx.size if op == "avg" else 1)
            assert_same(compressor, reduce(given), expected)
            assert_same(compressor, reduce.residual, errors[ctx.rank])


@each_compressor
def test_without_error_feedback_nothing_is_remembered(ctx, compressor):
    reduce = Reducer(ctx, replace(compressor, error_feedback=False), 5000)
    assert reduce.request.residual is None
    given = gradients(ctx, 5000)
    for _ in range(2):
        assert_same(compressor, reduce(given), model.all_reduce(compressor, given, 1)[0])


@pytest.mark.ranks(1)
def test_assigning_the_residual(ctx):
    reduce = Reducer(ctx, TopK(1), 3)
    request, residual = reduce.request, reduce.request.residual
    request.residual = ctx.array(np.float32([1, 2, 3]))
    request.residual *= 2
    for wrong in (np.ones(4), np.ones(1), np.ones((3, 1)), 0, None, np.array(["a"] * 3)):
        with pytest.raises(ms.UsageError, match=r"shape \(3,\), not|cannot copy"):
            request.residual = wrong
    assert request.residual is residual
    assert reduce([np.float32([10, 10, 10])]).tolist() == [12, 14, 16]
    with pytest.raises(ms.UsageError, match="has no residual"):
        Reducer(ctx, None, 3).request.residual = np.zeros(3)


@pytest.mark.only(transport="shm", stream="cuda")
@pytest.mark.ranks(1)
def test_the_residual_of_an_unknown_gpu_library(ctx):
    import cupy

    array = ctx.array(np.float32([1, -4, 2, 3]))
    foreign = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
    request = ctx.comm.allreduce_init(foreign, foreign, compressor=TopK(0.5))
    ms.match(request)
    ctx.run(request)
    assert ctx.read(cupy.asarray(request.residual)).tolist() == [1, 0, 2, 0]
    with pytest.raises(ms.UsageError, match="wrap it"):
        request.residual = np.zeros(4)


@pytest.mark.parametrize("compressor", [Int8(), TopK(0.03)], ids=repr)
def test_other_types(ctx, compressor):
    on_host = ctx.queue.stream is None
    for dtype in [np.float64, np.float16, *[ml_dtypes.bfloat16] * on_host]:
        given = gradients(ctx, 3000).astype(dtype)
        expected, errors = model.all_reduce(compressor, given.astype(np.float32), ctx.size)
        reduce = Reducer(ctx, compressor, 3000, "avg", dtype)
        assert np.array_equal(reduce(given), expected.astype(dtype))
        assert np.array_equal(reduce.residual, errors[ctx.rank])


@pytest.mark.parametrize("compressor", [Int8(), TopK(0.03)], ids=repr)
def test_layouts(ctx, compressor):
    given = gradients(ctx, 1200)
    expected, errors = model.all_reduce(compressor, given, 1)
    mine = given[ctx.rank].reshape(30, 40)
    fortran, rows = ctx.array(np.asfortranarray(mine)), ctx.array(np.full((30, 81), -7, np.float32))
    shifted = ctx.array(np.append(given[ctx.rank], np.float32(0)))
    unaligned = ctx.array(np.frombuffer(b"\0" + mine.tobytes(), np.uint8))[1:].view(np.float32)
    pairs = [(fortran, rows[:, 1::2]), (fortran, fortran), (shifted[:-1], shifted[1:])]
    for send, recv in pairs + [(unaligned, unaligned)] * (ctx.queue.stream is None):
        request = ctx.comm.allreduce_init(send, recv, compressor=compressor)
        ms.match(request)
        ctx.run(request)
        assert np.array_equal(ctx.read(recv).ravel(), expected)
        assert np.array_equal(ctx.read(request.residual), errors[ctx.rank])
    assert (ctx.read(rows)[:, ::2] == -7).all()


@pytest.mark.ranks(1)
@pytest.mark.parametrize("fraction", [1e-9, 0.01, 0.5, 1])
def test_top_k_is_exact_and_ties_go_to_the_first(ctx, fraction):
    length, random = 30_000, np.random.default_rng(2)
    signs = random.choice([-1, 1], length)
    reduce = Reducer(ctx, TopK(fraction, error_feedback=False), length)
    for given in [
        signs,
        signs * random.integers(0, 4, length),
        signs * (random.random(length) < 0.002),
        signs * (1 + random.integers(0, 300, length) * 2.0**-23),  # only the last digit differs
        signs * random.integers(0, 1000, length) * 2.0**-149,
        np.arange(length),
        np.zeros(length),
    ]:
        values = given.astype(np.float32)
        assert np.array_equal(reduce([values]), model.as_received(TopK(fraction), values))


@each_compressor
def test_what_is_not_finite_shows_and_is_then_forgotten(ctx, compressor):
    reduce = Reducer(ctx, compressor, 4000, "avg")
    given = gradients(ctx, 4000)
    # In each rank's share, from its owner and from the other.
    places = [5, 600, 1100, 2100, 2700, 3999]
    given[[0, 1, 1, 0, 0, 1], places] = [np.nan, np.inf, -np.inf, -np.nan, np.inf, -np.inf]
    result = reduce(given)
    np.testing.assert_array_equal(result[places], given.sum(axis=0)[places])
    assert len(set(ctx.mpi.allgather(result.tobytes()))) == 1
    spoilt = np.flatnonzero(~np.isfinite(result))
    if isinstance(compressor, OneBit):
        assert set(spoilt // model.BLOCK) == {place // model.BLOCK for place in places}
    else:
        assert spoilt.tolist() == places
    assert np.isfinite(reduce.residual).all()
    assert np.isfinite(reduce(gradients(ctx, 4000))).all()


@pytest.mark.parametrize("error_feedback", [True, False])
def test_more_infinities_than_top_k_can_send_spoil_everything(ctx, error_feedback):
    reduce = Reducer(ctx, TopK(0.001, error_feedback=error_feedback), 5000)
    for count, spoilt in [(5, 5), (6, 5000), (5000, 5000), (0, 0)]:
        given = gradients(ctx, 5000)
        given[1, 5000 - count :] = np.inf
        assert (~np.isfinite(reduce(given))).sum() == spoilt
        assert not error_feedback or np.isfinite(reduce.residual).all()


def test_the_ends_of_the_range(ctx):
    given = np.array([[70_000, 60_000, -65_504], [0, 60_000, 0]], np.float32)
    summed, averaged = Reducer(ctx, Float16(), 3), Reducer(ctx, Float16(), 3, "avg")
    assert summed(given).tolist() == [70_016, 120_000, -65_504]
    assert ctx.mpi.allreduce(summed.residual).tolist() == [-16, 0, 0]
    assert averaged(given)[1] == 60_000

    most = np.finfo(np.float32).max
    for size in (most, 200 * 2.0**-149, 2.0**-149):
        given = np.array([[size, -size, 0], [0, 0, 0]], np.float32)
        reduce = Reducer(ctx, Int8(), 3)
        result = reduce(given).astype(float)
        assert np.array_equal(result + ctx.mpi.allreduce(reduce.residual), given[0])


@pytest.mark.ranks(2, 3, 4)
@pytest.mark.parametrize("compressor", [*EVERY[:-1], TopK(1)], ids=lambda one: type(one).__name__)
@pytest.mark.parametrize("algorithm", ["auto", "ring"])
def test_nothing_overflows_on_the_way_to_a_result_that_fits(ctx, compressor, algorithm):
    on_host = ctx.queue.stream is None
    sizes = [(np.float32, 20_000), (np.float32, None), (np.float16, None)]
    signs = {"avg": [1, 1, 1, 1], "sum": {2: [1, 0], 3: [1, 1, -1], 4: [1, 1, -1, 0]}[ctx.size]}
    with ms.Comm(ctx.mpi, ranks_per_node=2) as comm:
        for dtype, size in sizes + [(ml_dtypes.bfloat16, None)] * on_host:
            size = size or float(ml_dtypes.finfo(dtype).max)
            for op in signs:
                given = ctx.array(np.full(3000, signs[op][ctx.rank] * size, dtype))
                result = ctx.array(np.zeros(3000, dtype))
                request = comm.allreduce_init(given, result, op, algorithm, compressor=compressor)
                ms.match(request)
                for _ in range(3):
                    ctx.run(request)
                    np.testing.assert_allclose(ctx.read(result).astype(float), size, rtol=0.02)


@pytest.mark.only(transport="shm", stream="host")
@pytest.mark.ranks(4)
@pytest.mark.parametrize("compressor", [OneBit(), TopK(0.05)], ids=repr)
def test_descent_needs_error_feedback_to_converge(ctx, compressor):
    """Each rank pulls toward a point of its own, so no gradient vanishes at the optimum."""
    targets = np.random.default_rng(3).standard_normal((ctx.size, 2048), np.float32)
    distances = []
    for error_feedback in (True, False):
        reduce = Reducer(ctx, replace(compressor, error_feedback=error_feedback), 2048, "avg")
        weights, mean = np.zeros(2048, np.float32), 0
        for step in range(300):
            weights -= 0.02 * reduce(weights - targets)
            mean += weights / 100 * (step >= 200)
        distances.append(np.linalg.norm(mean - targets.mean(0)) / np.linalg.norm(targets.mean(0)))
    assert distances[0] < 0.1 < 0.3 < distances[1], distances


@each_compressor
@pytest.mark.parametrize("has_feedback", [True, False])
def test_a_float64_that_float32_cannot_hold_fails_every_rank(ctx, compressor, has_feedback):
    reduce = Reducer(ctx, replace(compressor, error_feedback=has_feedback), 3000, dtype=np.float64)
    given = np.ones((ctx.size, 3000))
    given[1, 2500] = np.inf
    assert not np.isfinite(reduce(given)[2500])
    given[1, 2500] = -1e39
    error, text = (ms.UsageError, "range of float32") if ctx.rank == 1 else (ms.PeerError, "rank 1")
    with pytest.raises(error, match=text):
        reduce(given)
