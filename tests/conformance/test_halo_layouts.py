"""Four axes, Fortran order with components, and the default dims on several nodes."""

import numpy as np
import pytest
from harness import references

import mpistream as ms

# shape, ghost, periodic
GRIDS = [
    ((4, 3, 2, 5), 1, True),
    ((3, 4, 1, 2), (1, 0, 3, 2), (False, True, True, False)),
    ((1, 2, 1), (2, 3, 1), (True, True, False)),  # ranks own nothing, and ghosts wrap twice
]
KINDS = [(np.int16, (), "C"), (np.float64, (), "F"), (np.float32, (2, 3), "F")]


def sources(grid, corners):
    blocks = references.blocks(grid.shape, grid.dims)
    return [references.sources(grid.shape, grid.ghost, grid.periodic, b, corners) for b in blocks]


def spread(values, components):
    """Each component is another multiple of the cell's value."""
    return np.multiply.outer(values, 1 + np.arange(np.prod(components)).reshape(components))


def fields_of(ctx, values):
    return [
        ctx.array(spread(values, components).astype(dtype, order))
        for dtype, components, order in KINDS
    ]


@pytest.mark.ranks(1, 3, 4)
@pytest.mark.only(name="mpich-shm")
@pytest.mark.parametrize("corners", [True, False], ids=["corners", "faces"])
def test_mixed_fields_are_exchanged_and_reduced(ctx, corners):
    for arguments in GRIDS:
        grid = ms.Grid(ctx.comm, *arguments)
        indices = sources(grid, corners)
        cells = np.full(grid.local_shape, -1)
        cells[grid.block] = indices[ctx.rank][grid.block]
        fields = fields_of(ctx, cells)
        exchange = grid.halo_init(*fields, corners=corners)
        reduction = grid.halo_reduce_init(*fields, corners=corners)
        ms.match(exchange, reduction)

        ctx.run(exchange)
        for field, (_, components, _) in zip(fields, KINDS, strict=True):
            assert np.array_equal(ctx.read(field), spread(indices[ctx.rank], components)), grid
        ctx.run(reduction)
        sums = references.scattered(grid.shape, indices, indices, "sum")[grid.owned]
        for field, (_, components, _) in zip(fields, KINDS, strict=True):
            assert np.array_equal(ctx.read(field)[grid.block], spread(sums, components)), grid


@pytest.mark.ranks(4)
@pytest.mark.only(name="mpich-shm")
def test_the_default_dims_spare_the_network(ctx):
    # Two nodes meet along a row of the grid with 2x2 blocks, and along a shorter column with 1x4.
    shape = (100, 190)
    assert ms.Grid(ctx.comm, shape).dims == (2, 2)
    with ms.Comm(ctx.mpi, ranks_per_node=2) as two_nodes:
        assert ms.Grid(two_nodes, shape).dims == (1, 4)
