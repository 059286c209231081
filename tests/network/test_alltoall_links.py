"""Two nodes of two ranks, made of network namespaces, with a link for each rank."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness.launch import ROOT, run

import mpistream as ms

BLOCK = 1 << 20


def sent_by_each_algorithm():
    """The first rank of each node sends a block to every rank."""

    def sent():
        comm.mpi.Barrier()
        return int(Path("/sys/class/net/wire/statistics/tx_bytes").read_text())

    comm, queue, shares = ms.Comm(), ms.Queue(), {}
    send = np.repeat(np.arange(4, dtype=np.uint8) + 10 * comm.rank, BLOCK)
    for algorithm in ("direct", "fast"):
        recv = np.zeros(2 * BLOCK, np.uint8)
        request = comm.alltoallv_init(send, recv, algorithm)
        ms.match(request)
        request.set_counts([BLOCK * (comm.rank % 2 == 0)] * 4)
        before = sent()
        comm.mpi.Barrier()
        queue.enqueue_start(request)
        queue.enqueue_wait(request)
        queue.synchronize()
        shares[algorithm] = comm.mpi.gather((sent() - before) / BLOCK)
        assert request.transport == "proxy+shm"
        assert np.array_equal(recv, np.repeat([comm.rank, 20 + comm.rank], BLOCK))
    if comm.rank == 0:
        print(json.dumps(shares))


def test_fast_shares_one_ranks_traffic_among_its_nodes_links():
    # Unlike a kill, this time-out lets the script delete its namespaces.
    nodes = shutil.which("timeout"), 80, ROOT / ".ci/shaped-nodes", 2, 2, "mpiexec"
    blocks = json.loads(run(*nodes, "python", __file__, environment={"RATE": "1gbit"}).output())
    # Headers and retransmissions add to them; so would any block that stayed in its node.
    assert blocks["direct"] == pytest.approx([2.4, 0, 2.4, 0], abs=0.4)
    assert blocks["fast"] == pytest.approx([1.4] * 4, abs=0.4)


if __name__ == "__main__":
    sent_by_each_algorithm()
