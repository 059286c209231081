"""Reduce, gather and scatter; `counts=`; and minloc and maxloc."""

import numpy as np
import pytest
from mpi4py import MPI

import mpistream as ms

ALGORITHMS = ["auto", "ring", "recursive", "hierarchical-ring", "hierarchical-recursive", "mpi"]


def run(ctx, request):
    with request:
        ms.match(request)
        for _ in range(2):
            ctx.run(request)


def run_once(ctx, request):
    with request:
        ms.match(request)
        ctx.run(request)


def rows(counts):
    whole = np.arange(1.0, 3 * sum(counts) + 1).reshape(-1, 3)
    return whole, np.split(whole, np.cumsum(counts)[:-1])


@pytest.mark.ranks(1, 2, 3, 4)
@pytest.mark.parametrize("length", [0, 5, 300_001])
def test_reduce(ctx, length):
    for root, (dtype, op) in enumerate([(np.int32, "sum"), (np.float16, "avg"), (float, MPI.MAX)]):
        root %= ctx.size
        vectors = (np.arange(length) % 97 * np.arange(1, ctx.size + 1)[:, None] * 12).astype(dtype)
        expected = {"sum": np.sum, "avg": np.mean, 0: np.max}[op if type(op) is str else 0]
        expected = expected(vectors.astype(float), axis=0).astype(dtype)
        send, recv = ctx.array(vectors[ctx.rank]), ctx.array(np.full(length, 7, dtype))
        run(ctx, ctx.comm.reduce_init(send, recv, op, root))
        assert np.array_equal(ctx.read(recv), expected if ctx.rank == root else np.full(length, 7))
        in_place = (MPI.IN_PLACE, send) if ctx.rank == root else (send, None)
        run_once(ctx, ctx.comm.reduce_init(*in_place, op, root))
        assert np.array_equal(ctx.read(send), expected if ctx.rank == root else vectors[ctx.rank])


@pytest.mark.ranks(1, 2, 3, 4)
@pytest.mark.parametrize("counts", [None, [2, 0, 9000, 1], [0, 3, 0, 0]], ids=str)
def test_gather_and_scatter(ctx, counts):
    counts = counts and counts[: ctx.size]
    whole, blocks = rows(counts or [2] * ctx.size)
    for root, order in ((0, "C"), (ctx.size - 1, "F")):
        own = ctx.array(np.array(blocks[ctx.rank], order=order))
        vector = ctx.array(np.zeros_like(whole, order=order)) if ctx.rank == root else None
        run(ctx, ctx.comm.gather_init(own, vector, root, counts))
        assert vector is None or np.array_equal(ctx.read(vector), whole)
        back = ctx.array(np.zeros_like(blocks[ctx.rank], order=order))
        run(ctx, ctx.comm.scatter_init(vector, back, root, counts))
        assert np.array_equal(ctx.read(back), blocks[ctx.rank])


@pytest.mark.ranks(2, 3)
def test_the_root_may_gather_and_scatter_in_place(ctx):
    whole, blocks = rows(counts := [1, 4, 2][: ctx.size])
    vector = ctx.array(np.where(np.isin(whole, blocks[1]), whole, 0))
    own = MPI.IN_PLACE if ctx.rank == 1 else ctx.array(blocks[ctx.rank])
    run(ctx, ctx.comm.gather_init(own, vector, 1, counts))
    own = MPI.IN_PLACE if ctx.rank == 1 else ctx.array(0 * blocks[ctx.rank])
    run(ctx, ctx.comm.scatter_init(vector, own, 1, counts))
    held, expected = (vector, whole) if ctx.rank == 1 else (own, blocks[ctx.rank])
    assert np.array_equal(ctx.read(held), expected)


@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_counts_in_an_allgather_and_a_reduce_scatter(ctx, algorithm):
    for counts in ([700, 0, 3, 1], [1, 2, 3, 2]):
        whole, blocks = rows(counts := counts[: ctx.size])
        own, vector = ctx.array(blocks[ctx.rank]), ctx.array(np.zeros_like(whole))
        run(ctx, ctx.comm.allgather_init(own, vector, algorithm, counts=counts))
        assert np.array_equal(ctx.read(vector), whole)
        run(ctx, ctx.comm.reduce_scatter_init(vector, own, "sum", algorithm, counts=counts))
        assert np.array_equal(ctx.read(own), ctx.size * blocks[ctx.rank])


def test_bad_counts_and_roots_raise_on_every_rank(ctx):
    own, vector = ctx.array(np.zeros(2)), ctx.array(np.zeros(4))
    for culprits, text, call in [
        ((0, 1), "each of the 2 ranks", (own, vector, 0, [4])),
        ((0, 1), "negative", (own, vector, 0, [5, -1])),
        ((0,), "counts gives it 5 rows", (own, vector, 0, [3, 2])),
        ((1,), "counts gives it 3 rows", (own[: 1 + ctx.rank], vector, 0, [1, 3])),
        ((0,), "do not divide", (own, vector[:3])),
        ((0, 1), "root 2", (own, vector, 2)),
        ((1,), "only the root", (MPI.IN_PLACE, vector)),
        ((), "root=0.*root=1", (own, vector, ctx.rank)),
        ((), "of 4 x.*of 2 x", (own[: 2 - ctx.rank], vector)),
        ((), "blocks of", (own, vector, 0, [2 + 3 * ctx.rank, 2])),
    ]:
        with pytest.raises(ms.UsageError if ctx.rank in culprits else ms.MatchError, match=text):
            ms.match(ctx.comm.gather_init(*call))
    ctx.assert_usable()


LOCATED = [
    np.dtype([("value", "f8"), ("index", "i4")]),
    np.dtype([("value", "f4"), ("index", "i8")], align=True),
    np.dtype([("v", "i2"), ("i", "u1")]),
    np.dtype([("v", "u8"), ("i", "i2")]),
    np.dtype([("v", ">i4"), ("i", ">i4")]),
]


def pairs(dtype, ranks, length=60):
    """Few values, so that there are ties."""
    random, made = np.random.default_rng(1), np.zeros((ranks, length), dtype)
    for name in dtype.names:
        if dtype[name].kind == "f":
            choices = np.array([-np.inf, -1.5, -0.0, 0.0, 2, 2, np.nan])
        else:
            limits = np.iinfo(dtype[name])
            choices = np.array([limits.min, 0, 1, limits.max - 1, limits.max], dtype[name])
        made[name] = random.choice(choices, made.shape)
    return made


def best(made, op):
    def key(pair):
        value, index = pair
        return (0, 0, index) if value != value else (1, -value if op == "maxloc" else value, index)

    return np.array([min(column.tolist(), key=key) for column in made.T], made.dtype)


def assert_same_pairs(found, expected):
    for name in expected.dtype.names:
        np.testing.assert_array_equal(found[name], expected[name])


@pytest.mark.ranks(1, 2, 4)
@pytest.mark.parametrize("dtype", LOCATED, ids=lambda dtype: "".join(one[1] for one in dtype.descr))
def test_minloc_and_maxloc(ctx, dtype):
    made = pairs(dtype, ctx.size)
    for algorithm, op in zip(ALGORITHMS, 3 * ["minloc", "maxloc"], strict=True):
        send, recv = ctx.array(made[ctx.rank]), ctx.array(np.zeros_like(made[0]))
        run(ctx, ctx.comm.allreduce_init(send, recv, op, algorithm))
        assert_same_pairs(ctx.read(recv), best(made, op))
    run(ctx, ctx.comm.reduce_init(send, recv, MPI.MINLOC))
    assert_same_pairs(ctx.read(recv), best(made, "maxloc" if ctx.rank else "minloc"))
    run_once(ctx, ctx.comm.reduce_scatter_init(MPI.IN_PLACE, send, MPI.MAXLOC))
    own = np.array_split(best(made, "maxloc"), ctx.size)[ctx.rank]
    assert_same_pairs(ctx.read(send)[: len(own)], own)


@pytest.mark.ranks(1)
def test_minloc_needs_a_value_and_an_index(ctx):
    for dtype in (float, "f8,f8", "c16,i4", "f8,u8", "f8,i4,i4"):
        array = ctx.array(np.zeros(2, dtype))
        with pytest.raises(ms.UsageError, match="structured dtype"):
            ctx.comm.allreduce_init(array, array, "minloc")
