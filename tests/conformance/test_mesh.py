"""Halos of unstructured meshes, against serial answers."""

import numpy as np
import pytest
from harness.meshes import Partition, random_partition

import mpistream as ms

# dtype, components, order
KINDS = [
    (np.int32, (), "C"),
    (np.float64, (3,), "F"),
    (np.float32, (2, 2), "C"),
    (np.int8, (), "C"),
]


def mesh_of(ctx, partition):
    return ms.Mesh(ctx.comm, partition.shared[ctx.rank], partition.ghosts[ctx.rank])


def check(ctx, partition, op=None, kinds=KINDS, memory="ordinary", **options):
    """Two exchanges, or two reductions with `op`, since the second uses other buffers."""
    mesh, random = mesh_of(ctx, partition), np.random.default_rng(0)
    everyones = [
        [random.integers(0, 3, (n, *components)).astype(dtype, order) for n in partition.lengths]
        for dtype, components, order in kinds
    ]
    fields = [ctx.array(arrays[ctx.rank], memory) for arrays in everyones]
    request = mesh.halo_reduce_init(*fields, op=op) if op else mesh.halo_init(*fields, **options)
    with request:
        ms.match(request)
        for _ in range(2):
            ctx.run(request)
            everyones = [partition.reduced(a, op) if op else partition.filled(a) for a in everyones]
            for field, arrays in zip(fields, everyones, strict=True):
                np.testing.assert_array_equal(ctx.read(field), arrays[ctx.rank], strict=True)


@pytest.mark.ranks(1, 2, 3, 4)
@pytest.mark.parametrize(("memory", "ready"), [("ordinary", True), ("comm", False)])
def test_ghosts_equal_their_owners(ctx, memory, ready):
    for seed in range(3):
        check(ctx, random_partition(ctx.size, seed), memory=memory, ready=ready)


@pytest.mark.ranks(1, 2, 4)
def test_ghosts_are_combined_into_their_owners(ctx):
    for seed, op in enumerate(["sum", "min", "max"]):
        check(ctx, random_partition(ctx.size, seed), op)


# (owner, its index, holder, its index) for each ghost
SPECIAL = {
    "mirrors-itself": [(0, 1, 0, 3), (0, 0, 0, 2), (1, 0, 1, 1)],
    "shared-twice": [(0, 2, 1, 0), (0, 2, 1, 3), (0, 2, 2, 1), (0, 2, 0, 0)],
    "one-way": [(0, 0, 1, 3), (1, 1, 2, 3), (1, 0, 2, 2)],
    "a-rank-has-nothing": [(0, 0, 2, 1), (2, 0, 0, 1)],
    "nobody-has-anything": [],
}


@pytest.mark.ranks(3)
@pytest.mark.parametrize("name", SPECIAL)
def test_special_meshes(ctx, name):
    partition = Partition(ctx.size, SPECIAL[name])
    check(ctx, partition)
    check(ctx, partition, "sum")


@pytest.mark.parametrize("op", [None, "sum"])
def test_long_lists(ctx, op):
    order = np.random.default_rng(0).permutation(4000).tolist()
    links = [(r, index, 1 - r, 4000 + i) for r in (0, 1) for i, index in enumerate(order)]
    check(ctx, Partition(2, links), op, KINDS[:2])  # 112,000 bytes each way


def test_a_one_way_sender_cannot_overrun_a_slow_receiver(ctx):
    field, log = ctx.array([0, 0]), ctx.array(np.zeros(31, int))
    halo = mesh_of(ctx, Partition(2, [(0, 0, 1, 1), (0, 1, 1, 0)])).halo_init(field)
    ms.match(halo)
    for step in range(30):
        ctx.queue.enqueue_kernel(ctx.kernels.fill, field, -1 if ctx.rank else step)
        if ctx.rank and step % 10 == 0:
            ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.005)
        ctx.queue.enqueue_start(halo)
        ctx.queue.enqueue_wait(halo)
        ctx.queue.enqueue_kernel(ctx.kernels.append, log, field)
    ctx.queue.synchronize()
    assert ctx.read(log)[1:].tolist() == list(range(30))


@pytest.mark.ranks(3)
def test_a_sum_has_the_same_bits_whoever_is_late(ctx):
    links = [(0, i % 50, rank, 50 + i) for rank in range(3) for i in range(200)]
    random = np.random.default_rng(ctx.rank)
    values = ctx.array(random.normal(size=250) * 10.0 ** random.integers(-8, 8, 250))
    field, results = ctx.array(np.zeros(250)), set()
    reduction = mesh_of(ctx, Partition(3, links)).halo_reduce_init(field)
    ms.match(reduction)
    for late in range(3):
        ctx.queue.enqueue_kernel(ctx.kernels.copy, field, values)
        ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.01 * (ctx.rank == late))
        ctx.run(reduction)
        results.add(ctx.read(field).tobytes())
    assert len(results) == 1
    assert (ctx.read(values).tobytes() in results) == (ctx.rank != 0)


def test_one_ranks_bad_lists_raise_on_every_rank(ctx):
    for shared, ghosts, words in [
        ([[0]], {}, "must map ranks"),
        ({2: [0]}, {}, "rank"),
        ({0: [0.5]}, {}, "integers"),
        ({0: [[0], [1, 2]]}, {}, "integers"),
        ({}, {0: [[0, 1]]}, "integers"),
        ({}, {0: [-1]}, "negative"),
        ({}, {0: [3], 1: [3]}, "ghost twice"),
        ({0: [3]}, {0: [3]}, "both a ghost"),
    ]:
        with pytest.raises(ms.UsageError, match=words):
            ms.Mesh(ctx.comm, *((shared, ghosts) if ctx.rank else ({}, {})))
    with pytest.raises(ms.UsageError, match="Comm"):
        ms.Mesh(ctx.mpi, {}, {})
    ctx.assert_usable()


@pytest.mark.ranks(3)
@pytest.mark.parametrize("count", [0, 3])
def test_counts_that_disagree_raise_on_every_rank(ctx, count):
    shared = {1: [0, 1]} if ctx.rank == 0 else {}
    ghosts = {0: list(range(count))} if ctx.rank == 1 else {}
    with pytest.raises(ms.MatchError, match=f"{count} ghosts of rank 0.*2 entries"):
        ms.Mesh(ctx.comm, shared, ghosts)
    ctx.assert_usable()


def test_bad_fields_raise_on_every_rank(ctx):
    partition = Partition(2, [(0, 4, 1, 4)])
    mesh = mesh_of(ctx, partition)
    with pytest.raises(ms.Error, match="index 4"):
        ms.match(mesh.halo_init(ctx.array(np.zeros(5 - ctx.rank))))
    with pytest.raises(ms.MatchError, match=r"\[2\].*\[3\]|\[3\].*\[2\]"):
        ms.match(mesh.halo_init(ctx.array(np.zeros((5, 2 + ctx.rank)))))
    with pytest.raises(ms.UsageError, match="at least one field"):
        mesh.halo_init()
    check(ctx, partition)


@pytest.mark.ranks(1, 2, 3, 4)
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_a_mesh_from_global_ids(ctx, dtype):
    random = np.random.default_rng(0)
    ids = random.permutation(np.unique(random.integers(np.iinfo(dtype).max, size=500, dtype=dtype)))
    owners = random.integers(max(1, ctx.size - 1), size=len(ids))  # the last rank owns nothing
    tables = random.integers(len(ids), size=(ctx.size, 90, 3))
    owned, elements = ids[owners == ctx.rank], ids[tables[ctx.rank]]
    mesh = ms.Mesh.from_global(ctx.comm, owned if len(owned) else [], elements)

    assert mesh.global_ids.tolist() == list(dict.fromkeys([*owned.tolist(), *elements.flat]))
    assert np.array_equal(mesh.global_ids[mesh.local_indices(elements)], elements)
    is_owned = np.arange(len(mesh.global_ids)) < len(owned)
    u, uses = ctx.array(mesh.global_ids * is_owned), np.zeros(len(is_owned), np.int64)
    np.add.at(uses, mesh.local_indices(elements), 1)
    uses = ctx.array(uses)
    ms.match(halo := mesh.halo_init(u), reverse := mesh.halo_reduce_init(uses))
    ctx.run(halo, reverse)
    assert np.array_equal(ctx.read(u), mesh.global_ids)
    expected = np.bincount(tables.ravel(), minlength=len(ids))[owners == ctx.rank]
    assert np.array_equal(ctx.read(uses)[is_owned], expected)


def test_a_list_may_mix_small_ids_with_those_of_64_bits(ctx):
    owned, needed = dict.fromkeys([2**64 - 1 - ctx.rank, ctx.rank]), [[0, 2**64 - 2]]
    mesh = ms.Mesh.from_global(ctx.comm, owned.keys(), needed)
    assert mesh.global_ids.tolist() == list(dict.fromkeys([*owned, *needed[0]]))
    assert mesh.global_ids[mesh.local_indices(needed)].tolist() == needed


def test_bad_global_ids_raise_on_every_rank(ctx):
    own = [10 + ctx.rank]
    for text, owned, needed in [
        ("rank 1 needs id 99, which has no owner", own, [10, 99] if ctx.rank else []),
        ("id 7 is owned by both ranks 0 and 1", [*own, 7], []),
        ("id 11 is owned by rank 1 twice", own * (1 + ctx.rank), []),
        ("owned must hold integers", [0.5] if ctx.rank else own, []),
        ("needed must", own, [[1], [2, 3]] if ctx.rank else []),
    ]:
        with pytest.raises(ms.UsageError, match=text):
            ms.Mesh.from_global(ctx.comm, owned, needed)
    mesh = ms.Mesh.from_global(ctx.comm, own, [10, 11])
    with pytest.raises(ms.UsageError, match="neither owns nor needs id 12"):
        mesh.local_indices([10, 12])
    with pytest.raises(ms.UsageError, match="index 1"):
        mesh.halo_init(ctx.array([0.0]))
    with pytest.raises(ms.UsageError, match="from_global"):
        ms.Mesh(ctx.comm, {}, {}).local_indices([1])
