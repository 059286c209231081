"""Halo exchanges and reductions, against np.pad and its adjoint."""

import numpy as np
import pytest
from harness import references

import mpistream as ms

# shape, ghost, periodic
GRIDS = [
    ((8,), 1, True),
    ((6,), 3, True),  # wider than a block
    ((2,), 5, True),  # wider than the grid, and fewer cells than ranks
    ((4, 6), 1, True),
    ((7, 5), 2, False),
    ((7, 5), (0, 2), (False, True)),
    ((1, 1), 1, True),
    ((5, 4, 3), (1, 2, 1), (True, False, True)),
    ((3, 30_000), 1, True),
]


def sources(grid, rank, corners=True):
    block = references.blocks(grid.shape, grid.dims)[rank]
    return references.sources(grid.shape, grid.ghost, grid.periodic, block, corners)


def numbered(grid):
    return np.arange(np.prod(grid.shape)).reshape(grid.shape)


def local_array(grid, whole):
    local = np.full(grid.local_shape + whole.shape[len(grid.shape) :], -1, whole.dtype)
    local[grid.block] = whole[grid.owned]
    return local


def exchanged(ctx, grid, whole, memory="comm", **options):
    field = ctx.array(local_array(grid, whole), memory)
    with grid.halo_init(field, **options) as halo:
        ms.match(halo)
        ctx.run(halo)
    return ctx.read(field)


@pytest.mark.ranks(1, 2, 3, 4)
@pytest.mark.parametrize(
    ("memory", "corners", "ready"),
    [("comm", True, True), ("ordinary", False, True), ("comm", True, False)],
    ids=["default", "faces", "handshake"],
)
def test_ghosts_equal_the_padded_array(ctx, memory, corners, ready):
    for arguments in GRIDS:
        grid = ms.Grid(ctx.comm, *arguments)
        field = exchanged(ctx, grid, numbered(grid), memory, corners=corners, ready=ready)
        assert np.array_equal(field, sources(grid, ctx.rank, corners)), grid


@pytest.mark.ranks(2, 4)
def test_each_axis_may_have_a_single_rank(ctx):
    for dims in [(1, ctx.size), (ctx.size, 1)]:
        grid = ms.Grid(ctx.comm, (4, 6), dims=dims)
        assert np.array_equal(exchanged(ctx, grid, numbered(grid)), sources(grid, ctx.rank))


def test_two_periodic_ranks_do_not_swap_sides(ctx):
    field = exchanged(ctx, ms.Grid(ctx.comm, 8), np.arange(8))
    assert field.tolist() == [[7, 0, 1, 2, 3, 4], [3, 4, 5, 6, 7, 0]][ctx.rank]


@pytest.mark.ranks(1)
def test_a_width_of_two_on_one_rank(ctx):
    field = exchanged(ctx, ms.Grid(ctx.comm, 4, ghost=2), np.arange(3, 7))
    assert field.tolist() == [5, 6, 3, 4, 5, 6, 3, 4]


@pytest.mark.ranks(3)
def test_a_halo_wider_than_the_block(ctx):
    field = exchanged(ctx, ms.Grid(ctx.comm, 6, ghost=3), np.arange(6))
    assert field.tolist() == np.roll([3, 4, 5, 0, 1, 2] * 2, -2 * ctx.rank)[:8].tolist()


@pytest.mark.ranks(1, 4)
def test_one_request_carries_fields_of_different_types_and_layouts(ctx):
    grid = ms.Grid(ctx.comm, (7, 5))
    cells, expected = local_array(grid, numbered(grid)), sources(grid, ctx.rank)
    narrow, fortran = ctx.array(cells.astype(np.int8), "comm"), ctx.array(cells.T * 0.5).copy().T
    vectors = ctx.array(cells[..., None] * [1, 2, 3])
    halo = grid.halo_init(narrow, fortran, vectors)
    ms.match(halo)
    ctx.run(halo)
    assert np.array_equal(ctx.read(narrow), expected)
    assert np.array_equal(ctx.read(fortran), expected * 0.5)
    assert np.array_equal(ctx.read(vectors), expected[..., None] * [1, 2, 3])


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("ready", [True, False])
@pytest.mark.parametrize("width", [1, 3000])
def test_a_slow_rank_never_sees_a_later_steps_ghosts(ctx, ready, width):
    grid = ms.Grid(ctx.comm, (6, width), ghost=(1, 0), dims=(ctx.size, 1))
    field, log = ctx.array(np.zeros(grid.local_shape, int), "comm"), ctx.array(np.zeros(41, int))
    halo = grid.halo_init(field, ready=ready)
    ms.match(halo)
    for step in range(40):
        ctx.queue.enqueue_kernel(ctx.kernels.fill, field[grid.block], step)
        ctx.queue.enqueue_start(halo)
        if step % 8 == ctx.rank:
            ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.002)
        ctx.queue.enqueue_wait(halo)
        if step % 8 == ctx.rank + 4:
            ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.002)
        ctx.queue.enqueue_kernel(ctx.kernels.append, log, field)
    ctx.queue.synchronize()
    assert ctx.read(log)[1:].tolist() == list(range(40))


@pytest.mark.ranks(2, 3)
def test_halos_pair_by_init_order_and_run_in_any_order(ctx):
    grid = ms.Grid(ctx.comm, (6, 6))
    fields = [ctx.array(local_array(grid, numbered(grid) + 100 * i)) for i in range(3)]
    halos = [grid.halo_init(field) for field in fields]
    halos = halos[ctx.rank :] + halos[: ctx.rank]
    ms.match(*halos)
    ctx.queue.enqueue_start(*halos)
    for halo in reversed(halos):
        ctx.queue.enqueue_wait(halo)
    ctx.queue.synchronize()
    for index, field in enumerate(fields):
        assert np.array_equal(ctx.read(field), sources(grid, ctx.rank) + 100 * index)


def check_reduction(ctx, grid, op, dtype, corners=True):
    indices = [sources(grid, rank, corners) for rank in range(ctx.size)]
    values = [np.random.default_rng(r).integers(0, 9, i.shape) for r, i in enumerate(indices)]
    field = ctx.array(values[ctx.rank].astype(dtype), "comm")
    with grid.halo_reduce_init(field, op=op, corners=corners) as reduction:
        ms.match(reduction)
        ctx.run(reduction)
    expected = references.scattered(grid.shape, indices, values, op)[grid.owned]
    assert np.array_equal(ctx.read(field)[grid.block], expected), (grid, op, dtype)


@pytest.mark.ranks(1, 2, 3, 4)
@pytest.mark.parametrize("corners", [True, False], ids=["corners", "faces"])
def test_a_reduction_is_the_adjoint_of_the_exchange(ctx, corners):
    for arguments in GRIDS:
        check_reduction(ctx, ms.Grid(ctx.comm, *arguments), "sum", np.float64, corners)


@pytest.mark.parametrize("op", ["sum", "min", "max"])
def test_reductions_of_each_type(ctx, op):
    for dtype in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]:
        check_reduction(ctx, ms.Grid(ctx.comm, (4, 6)), op, dtype)


def test_a_sum_of_complex_numbers(ctx):
    check_reduction(ctx, ms.Grid(ctx.comm, (4, 6)), "sum", "complex64")


@pytest.mark.ranks(1)
@pytest.mark.parametrize(
    ("dtype", "op"), [("f8", "mean"), ("c8", "min"), ("S3", "sum"), ("f8", "avg"), ("f8", "bor")]
)
def test_a_reduction_that_cannot_be_done_is_refused(ctx, dtype, op):
    grid = ms.Grid(ctx.comm, 4)
    with pytest.raises(ms.UsageError):
        grid.halo_reduce_init(grid.zeros(dtype), op=op)


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({"dtype": "int64"}, ["float64", "int64"]),
        ({"shape": 10}, ["(9,)", "(10,)"]),
        ({"op": "max"}, ["sum", "max"]),
        ({"op": None}, ["reduction", "exchange"]),
    ],
    ids=["dtype", "shape", "op", "kind"],
)
def test_a_disagreement_is_a_match_error_on_every_rank(ctx, change, names):
    mine = {"dtype": "float64", "shape": 9, "op": "sum"} | (change if ctx.rank == 2 else {})
    grid = ms.Grid(ctx.comm, mine["shape"], periodic=False)  # so rank 0 is no neighbour of rank 2
    field = grid.zeros(mine["dtype"])
    request = grid.halo_reduce_init(field, op=mine["op"]) if mine["op"] else grid.halo_init(field)
    with pytest.raises(ms.MatchError) as caught:
        ms.match(request)
    assert all(name in str(caught.value) for name in names)
    ctx.assert_usable()


def test_one_ranks_bad_field_fails_the_others_match_and_spares_the_next_halo(ctx):
    grid = ms.Grid(ctx.comm, 8)
    with pytest.raises(ms.Error, match="local_shape"):
        ms.match(grid.halo_init(ctx.array(np.zeros(grid.local_shape[0] + ctx.rank))))
    assert np.array_equal(exchanged(ctx, grid, numbered(grid)), sources(grid, ctx.rank))


@pytest.mark.ranks(3)
def test_a_halo_matches_while_one_rank_blocks_in_mpi_after_imatch(ctx):
    grid = ms.Grid(ctx.comm, 9)
    field = ctx.array(local_array(grid, numbered(grid)))
    halo = grid.halo_init(field)
    matching = ms.imatch(halo)
    if ctx.rank != 0:
        matching.wait(timeout=10)
    ctx.mpi.Barrier()
    matching.wait()
    ctx.run(halo)
    assert np.array_equal(ctx.read(field), sources(grid, ctx.rank))
