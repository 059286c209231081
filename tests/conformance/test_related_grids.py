"""Cuts, staggered and coarsened grids, and moving fields between grids."""

import numpy as np
import pytest
from harness import references

import mpistream as ms
from mpistream.patterns import redistribution

CUTS = {
    1: ((0, 8), (0, 5)),
    2: ((0, 3, 8), (0, 5)),
    3: ((0, 8), (0, 1, 1, 5)),
    4: ((0, 0, 8), (0, 4, 5)),
}


def field_of(ctx, grid, whole, outside=-1):
    local = np.full(grid.local_shape + whole.shape[len(grid.shape) :], outside, whole.dtype)
    local[grid.block] = whole[grid.owned]
    return ctx.array(local)


@pytest.mark.ranks(1, 2, 3, 4)
def test_geometry(ctx):
    grid = ms.Grid(ctx.comm, (8, 5), periodic=(False, True), cuts=CUTS[ctx.size])
    assert grid.cuts == CUTS[ctx.size]
    assert grid.owned == references.blocks_between(grid.cuts)[ctx.rank]
    even = ms.Grid(ctx.comm, (8, 5), dims=grid.dims)
    assert references.blocks_between(even.cuts) == references.blocks((8, 5), grid.dims)

    assert grid.staggered(1).cuts == grid.cuts
    assert grid.staggered(0).cuts == ((*grid.cuts[0][:-1], 9), grid.cuts[1])
    assert grid.staggered((0, -1)).shape == (9, 5)
    for factor in (1, 2, 3, (2, 9)):
        coarse, (by_i, by_j) = grid.coarsened(factor), np.broadcast_to(factor, 2)
        is_own, is_coarse_own = np.zeros(grid.shape, bool), np.zeros(coarse.shape, bool)
        is_own[grid.owned], is_coarse_own[coarse.owned] = True, True
        assert np.array_equal(is_coarse_own, is_own[::by_i, ::by_j])
        assert (coarse.ghost, coarse.periodic) == (grid.ghost, grid.periodic)


@pytest.mark.ranks(1, 2, 3, 4)
def test_fields_of_several_grids_share_one_message(ctx):
    cells = ms.Grid(ctx.comm, (8, 5), (2, 1), (False, True), cuts=CUTS[ctx.size])
    grids = [cells, cells.staggered(0), cells.staggered((0, 1)), cells.coarsened(4)]
    fields = [field_of(ctx, g, np.arange(np.prod(g.shape)).reshape(g.shape)) for g in grids]
    related = list(zip(grids, fields, strict=True))
    ms.match(halo := cells.halo_init(fields[0], *related[1:]))
    ctx.run(halo)
    assert ctx.comm.stats().messages_sent.max() <= 1
    for grid, field in related:
        expected = references.sources(grid.shape, grid.ghost, grid.periodic, grid.owned)
        assert np.array_equal(ctx.read(field), expected)

    ones = [(grid, ctx.array(np.ones(grid.local_shape, int))) for grid in grids]
    ms.match(reverse := cells.halo_reduce_init(*ones))
    ctx.run(reverse)
    for grid, field in ones:
        blocks = references.blocks_between(grid.cuts)
        sources = [references.sources(grid.shape, grid.ghost, grid.periodic, b) for b in blocks]
        whole = references.scattered(grid.shape, sources, map(np.ones_like, sources), "sum")
        assert np.array_equal(ctx.read(field)[grid.block], whole[grid.owned])


@pytest.mark.ranks(1, 2, 3, 4)
@pytest.mark.parametrize("most_channels", [16, 0], ids=["messages", "pipes"])
def test_redistribution(ctx, monkeypatch, most_channels):
    monkeypatch.setattr(redistribution, "_MOST_CHANNELS", most_channels)
    for shape in [(8, 5), (301, 210)]:
        whole = np.random.default_rng(0).random((*shape, 2))
        on_first = (0, *[shape[0]] * ctx.size), (0, shape[1])
        grids = [
            ms.Grid(ctx.comm, shape, dims=(ctx.size, 1)),
            ms.Grid(ctx.comm, shape, ghost=0, dims=(1, ctx.size)),
            ms.Grid(ctx.comm, shape, ghost=2, cuts=on_first),
            ms.Grid(ctx.comm, shape),
        ]
        grid, u = grids[0], field_of(ctx, grids[0], whole)
        for other in grids[1:]:
            v = field_of(ctx, other, 0 * whole)
            with grid.redistribute_init(u, other, v) as request:
                ms.match(request)
                ctx.run(request)
                ctx.run(request)
            assert np.array_equal(ctx.read(v), ctx.read(field_of(ctx, other, whole)))
            grid, u = other, v


def test_a_transpose_may_reuse_its_memory(ctx):
    whole = np.arange(36).reshape(6, 6)
    rows, columns = (ms.Grid(ctx.comm, (6, 6), ghost=0, dims=dims) for dims in ((2, 1), (1, 2)))
    u = ctx.array(whole[rows.owned])
    ms.match(request := rows.redistribute_init(u, columns, u.T))
    ctx.run(request)
    assert np.array_equal(ctx.read(u), whole.T[rows.owned])


def test_bad_input(ctx):
    for cuts in (
        3,
        (0, 8),
        [(0, 3, 8)],
        [(1, 3, 8), (0, 5)],
        [(0, 9, 8), (0, 5)],
        [(0, 8), (0, 5)],
    ):
        with pytest.raises(ms.UsageError, match="cuts"):
            ms.Grid(ctx.comm, (8, 5), cuts=cuts)
    with pytest.raises(ms.UsageError, match="dims"):
        ms.Grid(ctx.comm, (8, 5), dims=(1, 2), cuts=CUTS[2])
    grid = ms.Grid(ctx.comm, (8, 5), periodic=False)
    for axis in (2, -3, (0, 0), 0.5):
        with pytest.raises(ms.UsageError, match="axis"):
            grid.staggered(axis)
    for factor in (0, (2,), 1.5):
        with pytest.raises(ms.UsageError, match="factor"):
            grid.coarsened(factor)

    u, faces = ctx.array(np.zeros(grid.local_shape)), grid.staggered(1)
    for text, init in {
        "local_shape": lambda: grid.halo_init((faces, u)),
        "must be a Grid": lambda: grid.halo_init((u, faces)),
        "other has shape": lambda: grid.redistribute_init(u, faces, u),
        "v holds int": lambda: grid.redistribute_init(u, grid, u.view(int)),
    }.items():
        with pytest.raises(ms.UsageError, match=text):
            init()
    own = ms.Grid(ctx.comm, (8, 5), cuts=((0, 2 + ctx.rank, 8), (0, 5)))
    with pytest.raises(ms.MatchError, match=r"cuts=\(\(0, 2, 8\)"):
        ms.match(own.halo_init(ctx.array(np.zeros(own.local_shape))))
    ctx.assert_usable()
