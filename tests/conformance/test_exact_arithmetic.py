"""Every algorithm against exact arithmetic, at the extremes of each type."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from harness.reducing import INTEGERS, reduce
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import mpistream as ms

pytestmark = [pytest.mark.only(transport="shm"), pytest.mark.ranks(2, 3, 4)]

FLOATS = {name: np.dtype(name) for name in ("float16", "float32", "float64")}
FLOATS["bfloat16"] = np.dtype(ml_dtypes.bfloat16)
# The algorithm, the ranks of a node, and the fewest bytes: past 16 KiB a vector is cut into shares.
ROUTES = [("auto", None, 0), ("mpi", None, 0), ("recursive", None, 0), ("recursive", None, 17_000)]
ROUTES += [("ring", None, 0), ("hierarchical-ring", 2, 0), ("hierarchical-recursive", 2, 0)]
ROUTES += [("hierarchical-recursive", None, 17_000), ("hierarchical-ring", None, 0)]


def columns(ctx, extremes, any_value):
    """Each has a value for each rank. Every extreme is also taken by all ranks at once."""
    found = [[value] * ctx.size for value in extremes]
    column = st.lists(st.sampled_from(extremes) | any_value, min_size=ctx.size, max_size=ctx.size)

    @settings(max_examples=60, derandomize=True, database=None, phases=[Phase.generate])
    @given(column)
    def collect(values):
        found.append(values)

    if ctx.rank == 0:
        collect()
    return ctx.mpi.bcast(found)


def results(ctx, values, op):
    """Of an all-reduce by each route, and of a reduce-scatter. All ranks have the same bits."""
    comms = {None: ctx.comm, 2: ms.Comm(ctx.mpi, ranks_per_node=2)}
    for algorithm, per_node, least in ROUTES:
        ctx.comm = comms[per_node]
        result = reduce(ctx, np.tile(values, 1 + least // values.nbytes), op, algorithm)
        assert len(set(ctx.mpi.allgather(result.tobytes()))) == 1, algorithm
        yield algorithm, result[-len(values) :]
        if per_node or algorithm == "mpi":
            length = len(np.array_split(values, ctx.size)[ctx.rank])
            part = reduce(ctx, values, op, algorithm, "reduce_scatter_init", length)
            yield algorithm, np.frombuffer(b"".join(ctx.mpi.allgather(part.tobytes())), part.dtype)
    ctx.comm = comms[None]
    comms[2].free()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers(ctx, dtype):
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    extremes = [least, least + 1, 0, 1, most // 2 + 1, most - 1, most]
    given = columns(ctx, extremes, st.integers(least, most))
    exact = {"sum": sum, "prod": math.prod, "min": min, "max": max}
    for op, function in (exact | {"avg": lambda one: int(Fraction(sum(one), len(one)))}).items():
        wrapped = [(function(one) - least) % (most - least + 1) + least for one in given]
        for algorithm, result in results(ctx, np.array(given, dtype)[:, ctx.rank].copy(), op):
            assert result.tolist() == wrapped, (op, algorithm)


def is_right(result, terms, divisor, info):
    if not all(map(math.isfinite, terms)):
        wild = sum(term for term in terms if not math.isfinite(term))
        return result == wild or (math.isnan(result) and math.isnan(wild))
    exact, most = sum(map(Fraction, terms)) / divisor, Fraction(float(info.max))
    slack = sum(abs(Fraction(term)) for term in terms) / divisor * 2 * Fraction(float(info.eps))
    if math.isfinite(result):
        rounding = Fraction(float(info.smallest_subnormal)) / 2 * (divisor > 1)
        return abs(Fraction(result) - exact) <= slack + rounding
    return abs(exact) > most and result == (math.inf if exact > 0 else -math.inf)


def float_columns(ctx, dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = [
        float(size) for size in (info.max, info.max / 2, 1, info.tiny, info.smallest_subnormal)
    ]
    extremes = [*sizes, *(-size for size in sizes), 0.0, math.inf, -math.inf, math.nan]
    found = columns(ctx, extremes, st.floats(-1, 1).map(lambda part: part * sizes[0]))
    cancelling = [sizes[0], sizes[0], -sizes[0], 0][4 - ctx.size if ctx.size == 2 else 0 :]
    return np.array([*found, *(np.roll(cancelling[: ctx.size], by) for by in range(4))]).astype(
        dtype
    )


@pytest.mark.parametrize("name", FLOATS)
def test_floats(ctx, name):
    given, info = float_columns(ctx, FLOATS[name]), ml_dtypes.finfo(FLOATS[name])
    own, terms = given[:, ctx.rank].copy(), given.astype(float)
    for op, divisor in (("sum", 1), ("avg", ctx.size)):
        for algorithm, result in results(ctx, own, op):
            for got, one in zip(result.astype(float).tolist(), terms.tolist(), strict=True):
                assert is_right(got, one, divisor, info), (op, algorithm, one, got)
    for op, function in (("min", np.min), ("max", np.max)):
        for algorithm, result in results(ctx, own, op):
            np.testing.assert_array_equal(result.astype(float), function(terms, 1), algorithm)


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_complex_numbers(ctx, name):
    given = float_columns(ctx, name)
    given = given[: len(given) // 2 * 2]
    own = given[:, ctx.rank].copy().view(np.result_type(name, 1j))
    for algorithm, result in results(ctx, own, "avg"):
        for got, one in zip(result.view(name).tolist(), given.tolist(), strict=True):
            assert is_right(got, one, ctx.size, np.finfo(name)), (algorithm, one, got)


def factor_columns(ctx, dtype):
    """Besides the extremes: factors of any size, with a last one that brings the product back."""
    info = ml_dtypes.finfo(dtype)
    size = st.builds(math.ldexp, st.floats(-1, 1), st.integers(info.minexp, info.maxexp - 1))
    big, small = float(info.max) / 4, float(info.tiny) * 4
    extremes = [big, -small, float(info.smallest_subnormal), 0.0, 1.5, math.inf, math.nan]
    found = columns(ctx, extremes, size)
    for ends in ([big, big / 2**9, small, small], [small, small * 2**9, big, big]):
        found += [np.roll(ends[: ctx.size], by) for by in range(ctx.size)]
    return np.array(found).astype(dtype)


def is_near(result, exact, size, info, ranks):
    """To `exact`, but for rounding at each step of a product of this size."""
    slack = size * 2 * ranks * Fraction(float(info.eps)) + Fraction(float(info.smallest_subnormal))
    if math.isfinite(result):
        return abs(Fraction(result) - exact) <= slack
    return abs(exact) + slack > float(info.max) and (
        abs(exact) < slack or (result > 0) == (exact > 0)
    )


def is_product(result, factors, info):
    if not all(map(math.isfinite, factors)):
        wild = math.prod(one if not math.isfinite(one) else np.sign(one) for one in factors)
        return result == wild or (math.isnan(result) and math.isnan(wild))
    exact = math.prod(map(Fraction, factors))
    return not math.isnan(result) and is_near(result, exact, abs(exact), info, len(factors))


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_products(ctx, name):
    given, info = factor_columns(ctx, FLOATS[name]), ml_dtypes.finfo(FLOATS[name])
    for algorithm, result in results(ctx, given[:, ctx.rank].copy(), "prod"):
        for got, one in zip(result.astype(float).tolist(), given.astype(float), strict=True):
            assert is_product(got, one.tolist(), info), (algorithm, one, got)


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_complex_products(ctx, name):
    info, sizes = np.finfo(name), factor_columns(ctx, name)
    sizes = sizes[np.isfinite(sizes).all(1)]
    # The square of the real part of these is too large, and yet both parts of their product fit.
    tight = [math.sqrt(info.max) * (1.02 + 0.42j)] * 2 + [1] * (ctx.size - 2)
    turned = sizes * np.exp(1j * np.arange(sizes.size).reshape(sizes.shape))
    given = np.array([tight, *turned]).astype(np.result_type(name, 1j))
    for algorithm, result in results(ctx, given[:, ctx.rank].copy(), "prod"):
        assert np.isfinite(result[0])
        for got, factors in zip(result.tolist(), given.tolist(), strict=True):
            real, imag = Fraction(1), Fraction(0)
            for a, b in ((Fraction(one.real), Fraction(one.imag)) for one in factors):
                real, imag = real * a - imag * b, real * b + imag * a
            for part, exact in ((got.real, real), (got.imag, imag)):
                assert is_near(part, exact, abs(real) + abs(imag), info, ctx.size), algorithm


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
@pytest.mark.parametrize("op", ["sum", "prod"])
def test_a_mesh_reduction(ctx, name, op):
    """Rank 0 owns the values, and each other rank has a ghost of every one."""
    given = (float_columns if op == "sum" else factor_columns)(ctx, FLOATS[name])
    given, info = np.tile(given, (300, 1)), np.finfo(name)
    rows, others = np.arange(len(given)), range(1, ctx.size)
    lists = (dict.fromkeys(others, rows), {}) if ctx.rank == 0 else ({}, {0: rows})
    field = ctx.array(given[:, ctx.rank].copy())
    ms.match(request := ms.Mesh(ctx.comm, *lists).halo_reduce_init(field, op=op))
    ctx.run(request)
    for got, one in zip(ctx.read(field)[::-1].tolist(), given[:-100:-1].tolist(), strict=False):
        if ctx.rank == 0:
            assert is_right(got, one, 1, info) if op == "sum" else is_product(got, one, info)


@pytest.mark.parametrize("side", [3, 5000])
def test_the_corners_of_a_grid_reduction(ctx, side):
    """A corner takes two ghost cells of the faces, which are large, and one that cancels them."""
    grid = ms.Grid(ctx.comm, (3 * ctx.size, side), dims=(ctx.size, 1), periodic=True)
    most = np.finfo(np.float32).max
    values = np.full(grid.local_shape, most / 2, np.float32)
    values[:: len(values) - 1, :: side + 1] = -most
    ms.match(request := grid.halo_reduce_init(field := ctx.array(values)))
    ctx.run(request)
    owned = ctx.read(field)[1:-1, 1:-1] / most
    np.testing.assert_allclose(owned[::2, :: side - 1], 0.5, rtol=1e-5)
    assert (owned[::2, 1:-1] == 1).all()
    assert (owned[1, 1:-1] == 0.5).all()


def test_no_kind_of_nan_is_taken_for_a_number(ctx):
    """A partial sum that is too large for a float has the bits of one."""
    own = np.ones(40, np.float32)
    own.view(np.uint32)[ctx.rank :: ctx.size] = 0x7F800001 + 0x80000 * ctx.rank
    assert all(np.isnan(result).all() for _, result in results(ctx, own, "avg"))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "uint64", "float16", "float64"])
def test_the_average_of_your_own_schedule(ctx, dtype):
    info = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    given = np.array([info.max, info.min, 3], dtype)
    schedule = passing_on(ctx, 3)
    result = ctx.array(0 * given)
    ms.match(request := ctx.comm.schedule_init(schedule, ctx.array(given), result, "avg"))
    ctx.run(request)
    rounding = 2 * float(info.eps) if dtype == "float64" else 0
    assert ctx.read(result).tolist() == pytest.approx(given.tolist(), rel=rounding, abs=0)


def passing_on(ctx, length):
    """Each rank adds the others' inputs to its output, one at a time."""
    schedule = ms.schedules.Schedule(ctx.rank, ctx.size, input=length, output=length)
    schedule.copy(schedule.output, schedule.input)
    for shift in range(1, ctx.size):
        schedule.next_round()
        schedule.send(schedule.input, (ctx.rank + shift) % ctx.size)
        schedule.recv(schedule.output, (ctx.rank - shift) % ctx.size, combine=schedule.output)
    return schedule


def along_a_chain(ctx, length):
    """Rank 0 only sends and receives. Each message down the chain also has a plain input in it."""
    schedule = ms.schedules.Schedule(ctx.rank, ctx.size, input=length, output=length)
    arrived, total = schedule.scratch(length + 1), schedule.output
    if ctx.rank == 0:
        total = schedule.input
    else:
        schedule.recv(arrived, ctx.left, piped=True)
        schedule.next_round()
        schedule.copy(total, arrived[:length], combine=schedule.input)
    schedule.next_round()
    if ctx.right:
        schedule.send([total, schedule.input[:1]], ctx.right, piped=True)
        schedule.next_round()
        schedule.recv(schedule.output, ctx.right)
        schedule.next_round()
    if ctx.rank:
        schedule.send(schedule.output, ctx.left)
    return schedule


def by_doubling(ctx, length):
    """Ranks past the largest power of two hand in their inputs, and get the result."""
    schedule = ms.schedules.Schedule(ctx.rank, ctx.size, input=length, output=length)
    rank, half, total = ctx.rank, 1 << ctx.size.bit_length() - 1, schedule.input
    if rank >= half:
        schedule.send(total, rank - half)
        schedule.recv(schedule.output, rank - half)
        return schedule
    extra = [rank + half] * (rank + half < ctx.size)
    for peer in extra + [rank ^ 1 << bit for bit in range(half.bit_length() - 1)]:
        if peer < half:
            schedule.send(total, peer)
        schedule.recv(result := schedule.scratch(length), peer, combine=total)
        schedule.next_round()
        total = result
    schedule.copy(schedule.output, total)
    for peer in extra:
        schedule.send(total, peer)
    return schedule


def run_schedule(ctx, schedule, own, op):
    result = ctx.array(np.zeros_like(own))
    with ctx.comm.schedule_init(schedule, ctx.array(own), result, op) as request:
        ms.match(request)
        ctx.run(request)
    return ctx.read(result).astype(float).tolist()


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("op", ["sum", "prod"])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_your_own_schedule(ctx, name, op):
    given = (float_columns if op == "sum" else factor_columns)(ctx, FLOATS[name])
    info = ml_dtypes.finfo(FLOATS[name])
    for build in (passing_on, along_a_chain, by_doubling):
        result = run_schedule(ctx, build(ctx, len(given)), given[:, ctx.rank].copy(), op)
        for got, one in zip(result, given.astype(float).tolist(), strict=True):
            is_good = is_right(got, one, 1, info) if op == "sum" else is_product(got, one, info)
            assert is_good, (build.__name__, one, got)


def test_a_schedule_whose_results_have_different_numbers_of_terms(ctx):
    """A running sum of each rank's three inputs, from rank to rank."""
    schedule = ms.schedules.Schedule(ctx.rank, ctx.size, input=3, output=3)
    before = schedule.scratch(1) if ctx.rank else None
    if before:
        schedule.recv(before, ctx.left)
    for at in range(3):
        schedule.next_round()
        schedule.copy(schedule.output[at : at + 1], schedule.input[at : at + 1], combine=before)
        before = schedule.output[at : at + 1]
    schedule.next_round()
    if ctx.right:
        schedule.send(before, ctx.right)
    own = np.array([60000, 60000, -60000], np.float16) * (-1) ** ctx.rank
    expected = [0, -60000, 0] if ctx.rank % 2 else [60000, math.inf, 60000]
    assert run_schedule(ctx, schedule, own, "sum") == expected
