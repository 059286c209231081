"""Schedules, run for all ranks in one process by a NumPy interpreter."""

import itertools
import math
from collections import defaultdict, deque

import numpy as np
from harness import references
from harness.meshes import random_partition
from hypothesis import given
from hypothesis import strategies as st

from mpistream.patterns import halo, redistribution
from mpistream.patterns.decomposition import Axis, Decomposition, choose_dims
from mpistream.patterns.regions import Rows
from mpistream.patterns.steps import Flag, Kind
from mpistream.patterns.verifier import Goal, prove

OPS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def cuts(cells, blocks):
    inner = st.lists(st.integers(0, cells), min_size=blocks - 1, max_size=blocks - 1)
    return inner.map(lambda drawn: (0, *sorted(drawn), cells))


any_cuts = st.tuples(st.integers(1, 6), st.integers(1, 3)).flatmap(lambda sizes: cuts(*sizes))
axis = st.builds(Axis, any_cuts, st.integers(0, 3), st.booleans())
least_folded = st.sampled_from([1, 2, math.inf])
axes = st.lists(axis, min_size=1, max_size=3).map(tuple)


def interpret(tables, fields, op=None):
    """The verifier proves first that the messages pair, and that nothing deadlocks."""
    prove(Goal(None), tables)
    arrays = [list(own) for own in fields]
    for table, own in zip(tables, arrays, strict=True):
        for like, cell_axes, cells, _ in table.scratch_arrays:
            own.append(np.zeros((cells, *own[like].shape[cell_axes:]), own[like].dtype))

    def locate(rank, number):
        region = tables[rank].regions[number]
        array = arrays[rank][region.array]
        if region.view is not None:
            line = array[region.start :][: math.prod(region.view)]
            array = line.reshape(*region.view, *array.shape[1:])
        return array, region.box.indices if isinstance(region.box, Rows) else region.box

    def read(rank, number):
        array, key = locate(rank, number)
        return array[key]

    rows = [(rank, row) for rank, table in enumerate(tables) for row in table.steps]
    wires = defaultdict(deque)
    for rank, row in rows:
        if row["kind"] == Kind.SEND:
            wire = wires[rank, row["peer"]]
            assert bool(wire) == bool(row["flags"] & Flag.JOINS), "one message for each neighbour"
            wire.append((row["flags"], read(rank, row["source"]).copy()))
    for rank, row in rows:
        target, key = locate(rank, row["target"])
        if row["kind"] == Kind.RECV:
            flags, target[key] = wires[row["peer"], rank].popleft()
            assert flags == row["flags"]
            assert not flags & Flag.ALTERNATING or (rank, row["peer"]) in wires
        elif row["terms"]:
            target[key] = OPS[op].reduce(read(rank, row["source"]))
        elif row["with_buffer"]:
            OPS[op].at(target, key, read(rank, row["source"]))
        elif row["kind"] == Kind.COPY:
            target[key] = read(rank, row["source"])
    assert not any(wires.values()), "a send has no receive"


def survey(axes, corners):
    """The grid's shape, and for each rank its traffic, its cells' sources and its two blocks."""
    lines, ghost, periodic = zip(*(vars(axis).values() for axis in axes), strict=True)
    shape, owned = tuple(line[-1] for line in lines), references.blocks_between(lines)
    traffic = [halo.traffic(Decomposition(axes), rank, corners) for rank in range(len(owned))]
    sources = [references.sources(shape, ghost, periodic, own, corners) for own in owned]
    local = [
        tuple(slice(g, g + part.stop - part.start) for part, g in zip(own, ghost, strict=True))
        for own in owned
    ]
    return shape, traffic, sources, owned, local


@given(axes, st.booleans(), st.booleans())
def test_gather_equals_np_pad(axes, corners, ready):
    _, traffic, sources, _, local = survey(axes, corners)
    fields = [[np.full_like(own, -1), np.full_like(own, -2)] for own in sources]
    for (u, v), own, block in zip(fields, sources, local, strict=True):
        u[block], v[block] = own[block], 2 * own[block]
    interpret([halo.gather([own] * 2, rank, ready) for rank, own in enumerate(traffic)], fields)
    for (u, v), own in zip(fields, sources, strict=True):
        assert np.array_equal(u, own)
        assert np.array_equal(v, 2 * own)


@given(axes, st.booleans(), st.sampled_from(list(OPS)), st.tuples(least_folded, least_folded))
def test_scatter_is_the_adjoint(axes, corners, op, least):
    shape, traffic, sources, owned, local = survey(axes, corners)
    random = np.random.default_rng(0)
    fields = [random.integers(-999, 999, (2, *own.shape)) for own in sources]
    expected = [references.scattered(shape, sources, [f[i] for f in fields], op) for i in (0, 1)]
    interpret(
        [halo.scatter([own] * 2, rank, least) for rank, own in enumerate(traffic)], fields, op
    )
    for pair, own, block in zip(fields, owned, local, strict=True):
        for field, whole in zip(pair, expected, strict=True):
            assert np.array_equal(field[block], whole[own])


@given(
    st.integers(1, 6),
    st.integers(0, 999),
    st.booleans(),
    st.sampled_from([None, *OPS]),
    least_folded,
)
def test_a_meshs_schedules_equal_the_serial_answer(ranks, seed, ready, op, least):
    mesh, random = random_partition(ranks, seed), np.random.default_rng(seed)
    schedules = []
    for rank, lists in enumerate(zip(mesh.ghosts, mesh.shared, strict=True)):
        own = halo.Traffic(*({r: [Rows(np.array(i))] for r, i in by.items()} for by in lists))
        schedules.append(
            halo.scatter([own], rank, [least]) if op else halo.gather([own], rank, ready)
        )
    arrays = [random.integers(-999, 999, (length, 2)) for length in mesh.lengths]
    expected = mesh.reduced(arrays, op) if op else mesh.filled(arrays)
    interpret(schedules, [[array] for array in arrays], op)
    assert all(map(np.array_equal, arrays, expected))


@given(
    st.lists(
        st.tuples(st.integers(1, 40), st.integers(0, 2), st.sampled_from([0, 0, 0, 1, 2, 3])),
        min_size=1,
        max_size=3,
    ),
    st.integers(1, 16),
)
def test_choose_dims_idles_the_fewest_ranks_and_then_has_the_fewest_ghosts(axes, ranks):
    shape, ghost, wishes = zip(*axes, strict=True)
    choices = ([wish] if wish else range(1, ranks + 1) for wish in wishes)
    allowed = [dims for dims in itertools.product(*choices) if math.prod(dims) == ranks]

    def cost(dims):
        extents = np.array([[p.stop - p.start for p in b] for b in references.blocks(shape, dims)])
        ghosts = np.prod(shape) * np.sum(np.multiply(ghost, dims) / shape)
        return (extents.prod(axis=1) == 0).sum(), round(ghosts)

    chosen = choose_dims(shape, ghost, ranks, wishes)
    assert chosen in (allowed or [None])
    assert all(cost(chosen) <= cost(dims) for dims in allowed)


@given(axes, st.data())
def test_a_redistribution_moves_every_cell_to_its_new_owner(axes, data):
    dims = data.draw(st.permutations([axis.blocks for axis in axes]))
    others = [data.draw(cuts(axis.cells, blocks)) for axis, blocks in zip(axes, dims, strict=True)]
    source, target = Decomposition(axes), Decomposition(tuple(Axis(c, 0, False) for c in others))
    whole = np.random.default_rng(0).random([axis.cells for axis in axes])
    pairs = zip(*map(references.blocks_between, ([a.cuts for a in axes], others)), strict=True)
    fields = [[whole[old], np.zeros_like(whole[new]), whole[new]] for old, new in pairs]
    tables = [redistribution.schedule(source, target, rank, False) for rank in range(len(fields))]
    interpret(tables, fields)
    assert all(np.array_equal(moved, expected) for _, moved, expected in fields)


def test_a_transpose_among_many_ranks_is_proved_and_uses_pipes():
    rows, columns = (
        Decomposition(tuple(map(Axis.even, (50, 45), dims, (0, 0), (True, True))))
        for dims in ((40, 1), (1, 40))
    )
    tables = [redistribution.schedule(rows, columns, rank, rank % 2) for rank in range(40)]
    prove(Goal(None), tables)
    messages = tables[0].steps[tables[0].steps["kind"] != Kind.COPY]
    assert len(messages) == 2 * 39
    assert (messages["flags"] & Flag.PIPED).all()
