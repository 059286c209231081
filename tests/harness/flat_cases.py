"""Calls for the pure tests, with thresholds so low that short vectors take every path."""

import numpy as np
from hypothesis import strategies as st

from harness.interpreter import buffers_of, interpret
from mpistream.patterns.collectives import ALGORITHMS, Call, block, schedule
from mpistream.patterns.topology import Topology

COLLECTIVES = ("barrier", "bcast", "allgather", "reduce_scatter", "allreduce")


@st.composite
def cases(draw, most_ranks=13, collectives=COLLECTIVES):
    """Each rank's call and schedule, on any placement."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    size = draw(st.sampled_from(range(most_ranks, 0, -1)))
    topology = Topology(random.integers(random.integers(1, size + 1), size=size))
    fields = {
        "collective": draw(st.sampled_from(collectives)),
        "length": int(random.integers(5 * size)),
        "itemsize": 2,
        "root": int(random.integers(size)),
        "is_wide": draw(st.booleans()),
        "small_bytes": int(random.choice([0, 0, 4096])),
        "chunk_bytes": int(random.choice([2, 8, 4096])),
        "stripe_bytes": int(random.choice([8, 4096])),
    }
    calls = [Call(**fields, in_place=bool(flip)) for flip in random.integers(2, size=size)]
    algorithm = draw(st.sampled_from(ALGORITHMS))
    return calls, [schedule(call, algorithm, topology, rank) for rank, call in enumerate(calls)]


def gives_numpys_results(calls, schedules, order=list):
    """Runs an average, of numbers whose sums are exact in float32 and not in float16."""
    call, size = calls[0], len(calls)
    dtype, most = (np.float16, 2048) if call.is_wide else (np.float64, 2**40)
    vectors = np.random.default_rng(0).integers(100, most, (size, call.length)).astype(dtype)
    buffers = [buffers_of(calls[rank], size, rank, vectors[rank]) for rank in range(size)]
    interpret(schedules, buffers, finish=lambda sums: sums / 4, order=order)

    blocks = [block(call.length, size, rank) for rank in range(size)]
    mean = (vectors.sum(axis=0, dtype=np.float64) / 4).astype(dtype)
    gathered = np.concatenate([vector[own] for vector, own in zip(vectors, blocks, strict=True)])
    expected = {
        "barrier": [output for _, output in buffers],
        "bcast": [vectors[call.root]] * size,
        "allgather": [gathered] * size,
        "reduce_scatter": [mean[own] for own in blocks],
        "allreduce": [mean] * size,
    }
    return all(map(np.array_equal, (output for _, output in buffers), expected[call.collective]))
