"""An all-to-all's slots, counters and regions follow what is in flight, and not its peers."""

import numpy as np
import pytest
from harness import cxi_model
from harness.configurations import IDLE_NIC
from harness.launch import run_function

import mpistream as ms
from mpistream._requests import alltoall_streamed
from mpistream._requests.binding import VectorBinding
from mpistream._requests.operands import apart, pair
from mpistream.patterns.steps import STEP, Buffer, Flag, Kind, StepTable


def exchange_rows(algorithm, slots, counters, in_stream):
    nic, comm, queue = cxi_model.Controls(), ms.Comm(), ms.Queue()
    most = 40_000  # more than two pieces of a pipe
    send, recv = np.zeros((2, most * comm.size), np.int64)
    sent, arrived = np.zeros((2, comm.size), np.int64)
    counts = {"send_counts": sent, "recv_counts": arrived} if in_stream else {}
    alltoall_streamed._MOST_UNPIPED_RANKS = 1  # as in a large job
    request = comm.alltoallv_init(send, recv, algorithm=algorithm, **counts)
    ms.match(request)
    assert "proxy" not in request.transport, request.explain()
    with queue.record() as graph:
        queue.enqueue(request)
    for seed in range(4):
        random = np.random.default_rng(seed)
        matrix = random.choice([0, 1, 300, most], (comm.size,) * 2, p=[0.3, 0.3, 0.3, 0.1])
        sent[:] = matrix[comm.rank]
        if not in_stream:
            request.set_counts(sent)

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
@pytest.mark.parametrize("in_stream", [False, True], ids=["set_counts", "stream"])
def test_an_alltoallv_fits(
    cxi_model_build, algorithm, ranks, ranks_per_node, slots, counters, in_stream
):
    environment = cxi_model.ENVIRONMENT | {
        "MPISTREAM_RANKS_PER_NODE": str(ranks_per_node),
        "CXI_MODEL_TLES": str(8 + ranks * slots),
        "CXI_MODEL_COUNTERS": str(ranks * counters),
    }
    run_function(
        exchange_rows,
        algorithm,
        slots,
        counters,
        in_stream,
        ranks=ranks,
        environment=environment,
        timeout=200,
    ).output()


def be_many_peers(peers, slots, counters):
    """One rank plays them all, with a pipe of its own each way for each."""
    nic, comm, queue = cxi_model.Controls(), ms.Comm(transport="ofi"), ms.Queue()
    send, recv = np.zeros((2, peers), np.int64)
    steps = np.zeros((peers, 2), STEP)
    steps["kind"], steps["flags"], steps["count"] = (Kind.SEND, Kind.RECV), Flag.PIPED, 1
    steps["tag"] = steps["source"] = steps["target"] = np.arange(peers)[:, None]
    steps["source_buffer"][:, 0], steps["target_buffer"][:, 1] = Buffer.INPUT, Buffer.OUTPUT
    buffers = pair(send, recv)
    operands = apart(*buffers, keeps_output=False)
    binding = VectorBinding(StepTable(steps.reshape(-1), 0), operands, has_common_rounds=True)
    request = comm._collective_init("many", lambda _: (binding, "many"))
    ms.match(request)
    for step in range(2):
        send[:] = np.arange(peers) + step
        queue.enqueue(request)
        queue.synchronize()
        assert np.array_equal(recv, send)
    assert nic["slots_peak"] <= slots
    assert nic["counters_peak"] <= counters
    assert nic["mrs_peak"] <= 200


@pytest.mark.parametrize(("slots", "counters"), [(24, 28), (444, 448)])
def test_the_pipes_of_8192_ranks_fit(cxi_model_build, slots, counters):
    settings = {"CXI_MODEL_TLES": str(8 + slots), "CXI_MODEL_COUNTERS": str(counters)}
    environment = cxi_model.ENVIRONMENT | settings
    run_function(be_many_peers, 8191, slots, counters, environment=environment).output()


@pytest.mark.rows(IDLE_NIC)
@pytest.mark.ranks(3)
def test_a_users_pipes_do_not_take_turns(ctx, nic):
    """Its rounds may differ at the two ends. Here rank 0 must serve rank 2 before rank 1."""
    schedule = ms.schedules.Schedule(ctx.rank, 3, input=1, output=2)
    if ctx.rank == 0:
        schedule.send(schedule.input, 1, piped=True)
        schedule.send(schedule.input, 2, piped=True)
    elif ctx.rank == 1:
        schedule.recv(schedule.output[:1], 2)
        schedule.next_round()
        schedule.recv(schedule.output[1:], 0, piped=True)
    else:
        schedule.recv(schedule.output[:1], 0, piped=True)
        schedule.next_round()
        schedule.send(schedule.input, 1)
    comm, queue, output = nic.comm(CXI_MODEL_TLES=8 + 3 * 8), nic.queue(), np.zeros(2)
    request = comm.schedule_init(schedule, np.array([ctx.rank + 1.0]), output)
    ms.match(request)
    queue.enqueue(request)
    queue.synchronize()
    assert list(output) == [[0, 0], [3, 1], [1, 0]][ctx.rank]
