"""A few random programs on each kind of row. `make soak` runs 10,000."""

import pytest

from soak.campaign import Batch

BATCHES = [
    Batch("varied", "mpich-shm", 1, 0, 30),
    Batch("varied", "openmpi-shm", 2, 100, 100),
    Batch("varied", "mpich-shm", 4, 200, 30),
    Batch("varied", "mpich-proxy", 3, 300, 30),
    Batch("varied", "mpich-sockets", 2, 400, 20),
    Batch("varied", "openmpi-mixed-cxi", 4, 500, 12),
    Batch("varied", "cuda-shm", 2, 600, 20),
]


@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: f"{batch.row}-n{batch.ranks}")
def test_random_programs_agree_with_plain_mpi(batch):
    counts = batch.run()
    assert counts["messages"] > 0
    assert counts["collectives"] > 0
