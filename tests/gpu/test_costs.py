"""What an exchange asks of the driver, and what is given back."""

import gc

import numpy as np
import pytest
from harness import references
from harness.configurations import DOUBLES
from harness.exchange import wait_until
from harness.gpu_double import statistics

import mpistream as ms

pytestmark = pytest.mark.rows(*DOUBLES)
STEPS = 40


def cost_of(work):
    launches = ["operations", "kernel_launches", "graph_launches"]
    before = statistics(*launches, "host_synchronizations", "module_loads")
    work()
    return {name: count - before[name] for name, count in statistics(*before).items()}


def assert_fused(ctx, *requests):
    def exchange():
        for _ in range(STEPS):
            ctx.queue.enqueue_start(*requests)
            ctx.queue.enqueue_wait(*requests)

    ctx.run(*requests)
    cost = cost_of(exchange)
    ctx.queue.synchronize()
    assert cost.pop("operations") <= 4 * STEPS
    assert cost.pop("kernel_launches") == 2 * STEPS
    assert cost == dict.fromkeys(cost, 0)


each_stencil = pytest.mark.parametrize("shape", [(6, 6), (4, 4, 4)], ids=["8", "26"])


@each_stencil
@pytest.mark.parametrize("ready", [True, False])
def test_a_halo_is_two_launches(ctx, shape, ready):
    grid = ms.Grid(ctx.comm, shape)
    expected = references.sources(shape, grid.ghost, grid.periodic, grid.owned)
    cells = np.pad(expected[grid.block], 1)
    fields = [ctx.array(cells.astype(dtype)) for dtype in ("i2", "f4", "f8")]
    halo = grid.halo_init(*fields, ready=ready)
    ms.match(halo)
    assert_fused(ctx, halo)
    assert all(np.array_equal(ctx.read(field), expected) for field in fields)


@each_stencil
def test_a_halo_reduction_is_two_launches(ctx, shape):
    grid = ms.Grid(ctx.comm, shape)
    reduction = grid.halo_reduce_init(*(ctx.array(np.ones(grid.local_shape, t)) for t in "if"))
    ms.match(reduction)
    assert_fused(ctx, reduction)


@pytest.mark.parametrize("neighbours", [8, 26])
def test_a_message_each_way_for_each_neighbour_is_two_launches(ctx, neighbours):
    incoming = ctx.array(np.zeros((neighbours, 3), int))
    pairs = [ctx.matched_ring(ctx.array([i] * 3), incoming[i], i) for i in range(neighbours)]
    assert_fused(ctx, *(request for pair in pairs for request in pair))
    assert ctx.read(incoming)[:, 0].tolist() == list(range(neighbours))


def test_a_replay_is_one_graph_launch(ctx):
    incoming = ctx.array([0])
    requests = ctx.matched_ring(ctx.array([5]), incoming)
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_start(*requests)
        ctx.queue.enqueue_wait()
        ctx.queue.enqueue_kernel(ctx.kernels.add, incoming, 1)
    cost = cost_of(lambda: ctx.queue.enqueue_graph(graph, STEPS))
    ctx.queue.synchronize()
    assert (cost["graph_launches"], cost["kernel_launches"]) == (STEPS, 0)
    assert cost["host_synchronizations"] == 0
    assert ctx.read(incoming) == 6


@pytest.mark.parametrize("transport", ["shm", "proxy"])
def test_nothing_is_left_after_free(ctx, transport):
    like = ctx.array([0])

    def cycle():
        with ms.Comm(ctx.mpi, transport=transport) as comm, ms.Queue(ctx.new_stream()) as queue:
            grid = ms.Grid(comm, (6, 6))
            field = grid.zeros(like=like)
            requests = [grid.halo_init(field), grid.halo_reduce_init(grid.zeros(like=like))]
            requests.append(comm.send_init(comm.zeros(9, like=like), ctx.right))
            requests.append(comm.recv_init(comm.zeros(9, like=like), ctx.left))
            ms.match(*requests)
            with queue.record() as graph:
                queue.enqueue_start(*requests)
                queue.enqueue_wait()
            queue.enqueue_graph(graph, 3)

    def levels():
        gc.collect()
        ctx.queue.synchronize()  # which does the deferred clean-up
        return statistics("allocations", "registrations", "ipc_mappings")

    for _ in range(2):  # a receiver frees only after its sender has unmapped
        levels()
        ctx.barrier()
    before = levels()
    for _ in range(3):
        cycle()
    ctx.barrier()
    for _ in range(2):
        levels()
        ctx.barrier()
    wait_until(lambda: all(level <= before[name] for name, level in levels().items()))
