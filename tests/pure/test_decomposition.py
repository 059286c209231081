"""The choice of blocks on many nodes, and the cost of set-up in a large job."""

import math
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpistream.patterns import halo
from mpistream.patterns.decomposition import Axis, Decomposition, choose_dims, cuts_between_nodes


@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=4), st.data())
def test_cuts_between_nodes_equal_a_count(axes, data):
    dims, periodic = zip(*axes, strict=True)
    ranks = math.prod(dims)
    node_size = data.draw(st.sampled_from([k for k in range(1, ranks + 1) if ranks % k == 0]))
    nodes = np.arange(ranks).reshape(dims) // node_size
    for axis, cuts in enumerate(cuts_between_nodes(dims, periodic, node_size)):
        line = np.concatenate([nodes, nodes.take([0], axis)], axis) if periodic[axis] else nodes
        assert cuts * ranks / dims[axis] == np.count_nonzero(np.diff(line, axis=axis))


@pytest.mark.parametrize(
    ("shape", "ranks", "node_size", "alone", "on_nodes"),
    [
        ((100, 100), 64, 16, (8, 8), (8, 8)),  # 16x4 would spare the network, at too much surface
        ((100, 190), 4, 2, (2, 2), (1, 4)),  # the nodes then meet along the short side
        ((100, 190), 4, 4, (2, 2), (2, 2)),
    ],
)
def test_near_equal_surfaces_keep_neighbours_on_a_node(shape, ranks, node_size, alone, on_nodes):
    arguments = shape, (1, 1), ranks, (0, 0)
    assert choose_dims(*arguments) == alone
    assert choose_dims(*arguments, node_size, (True, True)) == on_nodes


def lines_run(work):
    lines = 0

    def trace(*_):
        nonlocal lines
        lines += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(previous)
    return lines


def schedule_work(shape, dims, coords):
    decomposition = Decomposition(tuple(map(Axis.even, shape, dims, [1] * 3, [True] * 3)))
    rank = decomposition.rank(coords)

    def set_up():
        traffic = halo.traffic(decomposition, rank, corners=True)
        assert len(traffic.edges) == len(traffic.ghosts) == 26
        halo.gather([traffic] * 3, rank, ready=True)
        halo.scatter([traffic] * 3, rank, [math.inf] * 3)

    return lines_run(set_up)


@pytest.mark.parametrize("shape", [(256, 256, 256), (4, 256, 256)], ids=["full", "empty ranks"])
def test_a_schedule_takes_no_more_work_on_8192_ranks(shape):
    small, large = (schedule_work(shape, dims, (1, 1, 1)) for dims in [(5, 4, 4), (32, 16, 16)])
    assert large <= small


def test_choosing_dims_does_not_visit_the_ranks():
    def work(ranks):
        return lines_run(lambda: choose_dims([10**6] * 3, [1] * 3, ranks, [0] * 3, node_size=8))

    assert work(8192) < 6 * work(64)  # 128 times the ranks have 4 times the factorisations
