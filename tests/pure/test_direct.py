"""The all-reduce of a few ranks on one node."""

from dataclasses import replace

import numpy as np
import pytest

from mpistream.patterns import cost
from mpistream.patterns.collectives import Call, schedule
from mpistream.patterns.steps import Buffer, Kind
from mpistream.patterns.topology import Topology
from mpistream.patterns.verifier import ScheduleError, verify


def on_a_node_of_gpus(call, size):
    """Every rank's schedule, under the algorithm that "auto" takes."""
    topology = Topology([0] * size)
    algorithm = cost.cheapest(call, topology, cost.GPU)
    return [schedule(call, algorithm, topology, rank) for rank in range(size)]


@pytest.mark.parametrize("size", [2, 3, 4, 6, 8, 16])
@pytest.mark.parametrize("itemsize", [2, 8])
@pytest.mark.parametrize(
    ("nbytes", "rounds"), [(8, 1), (1024, 1), (16384, 1), (16392, 2), (100_008, 2), (4 << 20, 2)]
)
def test_a_small_vector_takes_one_round_and_a_medium_one_two(size, itemsize, nbytes, rounds):
    call = Call("allreduce", nbytes // itemsize, itemsize, is_wide=itemsize == 2)
    plans = on_a_node_of_gpus(call, size)
    verify(call, plans)  # which proves that every rank gets the same bits
    for plan in plans:
        messages = plan.steps[plan.steps["kind"] != Kind.COPY]
        assert len(set(messages["round"])) == rounds
        assert plan.scratch * itemsize <= (size * nbytes if rounds == 1 else nbytes + 16 * size)


def test_the_shares_begin_where_a_gpu_can_take_16_bytes_at_once():
    for plan in on_a_node_of_gpus(Call("allreduce", 25_001, 4), 7):
        (reduction,) = plan.steps[plan.steps["terms"] > 1]
        assert reduction["target"] % 4 == 0


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"terms": 3}, "rank 3"),
        ({"terms": 5}, "scratch"),
        ({"round": 0}, "round of its own"),
        ({"target_buffer": Buffer.SCRATCH}, "another buffer"),
    ],
)
def test_the_verifier_finds_a_wrong_reduction_of_several_terms(change, complaint):
    call = Call("allreduce", 10, 4)
    plans = on_a_node_of_gpus(call, 4)
    steps = plans[1].steps.copy()
    (index,) = np.flatnonzero(steps["terms"])
    for field, value in change.items():
        steps[field][index] = value
    with pytest.raises(ScheduleError, match=complaint):
        verify(call, [plans[0], replace(plans[1], steps=steps), *plans[2:]])
