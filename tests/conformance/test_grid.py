"""A Grid's geometry, and its input and output."""

import numpy as np
import pytest
from harness import references

import mpistream as ms

SHAPES = [(1,), (9,), (7, 5), (2, 2), (1, 40), (6, 7, 8)]


@pytest.mark.ranks(1, 2, 3, 4)
def test_geometry(ctx):
    for shape in SHAPES:
        for ghost in (0, 1, 2):
            grid = ms.Grid(ctx.comm, shape, ghost)
            assert np.prod(grid.dims) == ctx.size
            assert grid.coords == np.unravel_index(ctx.rank, grid.dims)
            assert grid.owned == references.blocks(shape, grid.dims)[ctx.rank]
            assert grid.zeros(np.int8).shape == grid.local_shape

            block = np.pad(np.ones(shape, int)[grid.owned], ghost)
            assert block.shape == grid.local_shape
            assert block[grid.block].all()
            assert block[grid.block].size == block.sum()

            covered = np.zeros_like(block)
            covered[grid.inner] += 1
            eroded = block
            for axis in range(len(shape)):
                shifts = range(-ghost, ghost + 1)
                eroded = np.prod([np.roll(eroded, shift, axis) for shift in shifts], axis=0)
            assert np.array_equal(covered, eroded), grid
            for part in grid.shell:
                covered[part] += 1
            assert np.array_equal(covered, block), grid


@pytest.mark.ranks(1, 2, 3, 4)
def test_distribute_and_collect_are_inverses(ctx):
    for index, shape in enumerate(SHAPES):
        grid, root = ms.Grid(ctx.comm, shape), index % ctx.size
        components = (2,) * (index % 2)
        whole = np.asfortranarray(np.random.default_rng(0).random(shape + components))
        field = ctx.array(np.full(grid.local_shape + components, -1.0))
        grid.distribute(whole if ctx.rank == root else None, field, root=root)
        expected = np.full(field.shape, -1.0)
        expected[grid.block] = whole[grid.owned]
        assert np.array_equal(ctx.read(field), expected), grid
        collected = grid.collect(field, root=root)
        assert np.array_equal(collected, whole) if ctx.rank == root else collected is None


def test_bad_input_to_distribute_and_collect_raises_on_every_rank(ctx):
    grid = ms.Grid(ctx.comm, (4, 4))
    field = grid.zeros(np.int32)
    for whole in (np.zeros((4, 5), int), np.zeros((4, 4), complex), None):
        with pytest.raises(ms.UsageError, match="global array"):
            grid.distribute(whole, field)
    with pytest.raises(ms.UsageError, match="root"):
        grid.collect(field, root=2)
    with pytest.raises(ms.UsageError, match="shape"):
        grid.collect(field[ctx.rank :])
    with pytest.raises(ms.MatchError, match=r"root=0.*root=1"):
        grid.collect(field, root=ctx.rank)
    ctx.assert_usable()


def test_bad_grids(ctx):
    for name, values in {
        "shape": [(), (0, 4), (4, -1), (4, 2.5), None],
        "ghost": [-1, (1,), (1, 1, 1), 0.5, (1, (1, 1))],
        "periodic": [(True,), "yes", None, (True, (True, False))],
        "dims": [(1, 1), (3, 0), (2,), (-1, -2)],
    }.items():
        for value in values:
            with pytest.raises(ms.UsageError, match=name):
                ms.Grid(ctx.comm, **{"shape": (4, 4), name: value})
    with pytest.raises(ms.UsageError, match="Comm"):
        ms.Grid(ctx.mpi, 4)
    with pytest.raises(ms.UsageError, match="field"):
        ms.Grid(ctx.comm, 4).halo_init()
