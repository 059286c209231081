"""The compressors as values, and the routes of the dense ones on more ranks than a launch has."""

import dataclasses
import pickle
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpistream as ms
from mpistream.compression import Float16, Int8, TopK
from mpistream.patterns.collectives import ALGORITHMS, compressed
from mpistream.patterns.collectives.compressed import BLOCK
from mpistream.patterns.steps import Buffer, Kind
from mpistream.patterns.topology import Topology


def test_a_compressor_is_a_frozen_value():
    assert TopK(1) == TopK(np.float32(1)) == pickle.loads(pickle.dumps(TopK(1.0)))
    assert len({Int8(), Int8(), Float16(), Int8(error_feedback=False)}) == 3
    assert repr(TopK(0.01)) == "TopK(0.01, error_feedback=True)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        Int8().error_feedback = False


@pytest.mark.parametrize("fraction", [0, -0.1, 1.5, 100, float("nan"), "0.1", None, True, 10**400])
def test_a_bad_fraction(fraction):
    with pytest.raises(ms.UsageError, match="above 0 and at most 1"):
        TopK(fraction)


def test_error_feedback_is_true_or_false():
    with pytest.raises(ms.UsageError, match="True or False, not 'no'"):
        TopK(0.1, error_feedback="no")


class Rank:
    """Runs a plan in which a block is one whole number, and is encoded as itself."""

    def __init__(self, plan, values):
        self.plan, self.encodings = plan, np.zeros_like(values)
        self.vectors = {"input": values, "sums": values * 0, "output": values * 0}
        self.buffers = {
            Buffer.OUTPUT: values * 0,
            Buffer.SCRATCH: np.zeros(plan.schedule.scratch, int),
        }

    def code(self, step):
        blocks = slice(step.elements.start // BLOCK, -(-step.elements.stop // BLOCK))
        count = blocks.stop - blocks.start
        value = self.vectors[step.reads][blocks] if step.reads else 0
        for index in range(step.arrival_count):
            first = step.arrivals.offset + index * step.arrival_bytes
            value = value + self.buffers[step.arrivals.buffer][first : first + count]
        if step.writes:
            self.vectors[step.writes][blocks] = value
        else:
            self.buffers[Buffer.OUTPUT][step.encodes_at : step.encodes_at + count] = value
            self.encodings[blocks] += 1

    def rows(self, number, kind, role):
        steps = self.plan.schedule.steps
        for row in steps[(steps["round"] == number) & (steps["kind"] == kind)]:
            memory = self.buffers[row[f"{role}_buffer"]][row[role] : row[role] + row["count"]]
            yield int(row["peer"]), (int(row["tag"]), int(row["flags"]) & ~1), memory


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 7), st.integers(1, 3), st.booleans(), st.integers(1, 30_000), st.data())
def test_every_rank_encodes_every_block_once_and_gets_the_sum(nodes, each, is_uneven, length, data):
    labels = data.draw(st.permutations([*range(nodes)] * each + [0] * is_uneven))
    algorithm, topology = data.draw(st.sampled_from(ALGORITHMS)), Topology(labels)
    inputs = np.random.default_rng(0).integers(1 << 40, size=(len(labels), -(-length // BLOCK)))
    ranks = [
        Rank(compressed.dense(length, 1, algorithm, topology, rank), values)
        for rank, values in enumerate(inputs)
    ]
    for number in range(ranks[0].plan.codings[-1].round + 1):
        wire = defaultdict(list)
        for me, rank in enumerate(ranks):
            for step in rank.plan.codings:
                if step.round == number:
                    assert number not in rank.plan.schedule.steps["round"]
                    rank.code(step)
            for peer, channel, memory in rank.rows(number, Kind.SEND, "source"):
                wire[me, peer, channel] += memory.tolist()
        for me, rank in enumerate(ranks):
            for peer, channel, memory in rank.rows(number, Kind.RECV, "target"):
                memory[:] = [wire[peer, me, channel].pop(0) for _ in memory]
        assert not any(wire.values())
    for rank in ranks:
        assert np.array_equal(rank.vectors["output"], inputs.sum(axis=0))
        assert (rank.encodings == 1).all()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_neither_bytes_nor_channels_grow_with_the_ranks(algorithm):
    plan = compressed.dense(1 << 24, 516, algorithm, Topology.in_runs(2048, 8), rank=77)
    sends = plan.schedule.steps[plan.schedule.steps["kind"] == Kind.SEND]
    assert sends["count"].sum() < 2 * plan.encoded_bytes
    assert plan.schedule.scratch < 1.5 * plan.encoded_bytes
    assert len(set(sends["peer"])) <= 7 + 8
