"""An all-to-all's slots, counters and regions follow what is in flight, and not its peers."""

import numpy as np
import pytest
from harness import cxi_model
from harness.launch import run_function

import mpistream as ms


def exchange_rows(algorithm, slots, counters):
    nic, comm, queue = cxi_model.Controls(), ms.Comm(), ms.Queue()
    most = 40_000  # more than two pieces of a pipe
    send, recv = np.zeros((2, most * comm.size), np.int64)
    request = comm.alltoallv_init(send, recv, algorithm=algorithm)
    ms.match(request)
    assert "proxy" not in request.transport, request.explain()
    with queue.record() as graph:
        queue.enqueue(request)
    for seed in range(4):
        random = np.random.default_rng(seed)
        matrix = random.choice([0, 1, 300, most], (comm.size,) * 2, p=[0.3, 0.3, 0.3, 0.1])
        request.set_counts(matrix[comm.rank])

        def block(source, target, matrix=matrix, seed=seed):
            return np.arange(matrix[source, target]) + (source << 40 | target << 30 | seed << 20)

        blocks = np.concatenate([block(comm.rank, target) for target in range(comm.size)])
        send[: len(blocks)] = blocks
        queue.enqueue_graph(graph, 2)
        queue.synchronize()
        expected = np.concatenate([block(source, comm.rank) for source in range(comm.size)])
        assert np.array_equal(recv[: len(expected)], expected)
    assert nic["slots_peak"] <= slots
    assert nic["counters_peak"] <= counters


# Slurm's defaults give a rank of Frontier 24 slots and 28 counters.
@pytest.mark.parametrize(
    ("algorithm", "ranks", "ranks_per_node", "slots", "counters"),
    [
        ("auto", 12, 1, 24, 28),
        ("direct", 7, 1, 4, 3),
        ("spread", 5, 1, 4, 3),
        ("fast", 6, 2, 4, 3),
        ("fast", 7, 3, 40, 28),
    ],
)
def test_an_alltoallv_fits(cxi_model_build, algorithm, ranks, ranks_per_node, slots, counters):
    environment = cxi_model.ENVIRONMENT | {
        "MPISTREAM_RANKS_PER_NODE": str(ranks_per_node),
        "CXI_MODEL_TLES": str(8 + ranks * slots),
        "CXI_MODEL_COUNTERS": str(ranks * counters),
    }
    run_function(
        exchange_rows, algorithm, slots, counters, ranks=ranks, environment=environment, timeout=200
    ).output()
