"""Our collectives: their results on real numbers, and what they cost."""

import numpy as np
from harness.interpreter import buffers_of, interpret
from hypothesis import given, settings
from hypothesis import strategies as st

from mpistream.patterns.collectives import ALGORITHMS, Call, block, schedule
from mpistream.patterns.topology import Topology

COLLECTIVES = ("barrier", "bcast", "allgather", "reduce_scatter", "allreduce")


@st.composite
def cases(draw):
    size = draw(st.integers(1, 13))
    labels = draw(st.lists(st.integers(0, draw(st.integers(0, 7))), min_size=size, max_size=size))
    fields = {
        "collective": draw(st.sampled_from(COLLECTIVES)),
        "length": draw(st.integers(0, 70)),
        "itemsize": 2,
        "root": draw(st.integers(0, size - 1)),
        "is_wide": draw(st.booleans()),
        "small_bytes": draw(st.sampled_from([0, 4096])),
        "chunk_bytes": draw(st.sampled_from([2, 8, 4096])),
        "stripe_bytes": draw(st.sampled_from([8, 4096])),
    }
    calls = [Call(**fields, in_place=draw(st.booleans())) for _ in range(size)]
    return calls, draw(st.sampled_from(ALGORITHMS)), Topology(labels)


@settings(max_examples=200)
@given(cases())
def test_results_equal_numpys(case):
    calls, algorithm, topology = case
    call, size = calls[0], topology.size
    dtype = np.float16 if call.is_wide else np.float64
    # These sums are exact in float32 and not in float16, so a second rounding would show.
    vectors = np.random.default_rng(0).integers(2048, size=(size, call.length)).astype(dtype)
    buffers = [buffers_of(calls[rank], size, rank, vectors[rank]) for rank in range(size)]
    schedules = [schedule(calls[rank], algorithm, topology, rank) for rank in range(size)]
    interpret(schedules, buffers, finish=lambda sums: sums / 4)

    blocks = [block(call.length, size, rank) for rank in range(size)]
    mean = (vectors.sum(axis=0, dtype=np.float64) / 4).astype(dtype)
    for (_, output), own in zip(buffers, blocks, strict=True):
        expected = {
            "barrier": output,
            "bcast": vectors[call.root],
            "allgather": np.concatenate([vectors[rank, blocks[rank]] for rank in range(size)]),
            "reduce_scatter": mean[own],
            "allreduce": mean,
        }
        np.testing.assert_array_equal(output, expected[call.collective])
