"""What an exchange asks of the driver, and what is given back."""

import gc
import os

import numpy as np
import pytest
from harness import gpu_costs, gpu_double, references
from harness.configurations import DOUBLES, double_row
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
    def apart():
        for _ in range(STEPS):
            ctx.queue.enqueue_start(*requests)
            ctx.queue.enqueue_wait(*requests)

    def together():
        for _ in range(STEPS):
            ctx.queue.enqueue(*requests)

    ctx.run(*requests)
    for exchange, launches in ((apart, 2), (together, 1)):
        cost = cost_of(exchange)
        ctx.queue.synchronize()
        assert cost.pop("operations") <= (launches + 0.1) * STEPS
        assert cost.pop("kernel_launches") == launches * STEPS
        assert cost == dict.fromkeys(cost, 0)


@pytest.mark.parametrize("rows", [8, 20_000])
def test_a_dispatch_is_one_launch(ctx, rows):
    send, recv = (ctx.array(np.full(rows, value)) for value in (ctx.rank, -1))
    sent, arrived = ctx.array([1, rows // 2]), ctx.array([0, 0])
    ms.match(dispatch := ctx.comm.alltoallv_init(send, recv, send_counts=sent, recv_counts=arrived))
    assert_fused(ctx, dispatch)
    each = rows // 2 if ctx.rank else 1
    assert ctx.read(recv).tolist() == [0] * each + [1] * each + [-1] * (rows - 2 * each)


each_stencil = pytest.mark.parametrize("shape", [(6, 6), (4, 4, 4)], ids=["8", "26"])


@each_stencil
@pytest.mark.parametrize("ready", [True, False])
def test_a_halo_is_one_launch(ctx, shape, ready):
    grid = ms.Grid(ctx.comm, shape)
    expected = references.sources(shape, grid.ghost, grid.periodic, grid.owned)
    cells = np.pad(expected[grid.block], 1)
    fields = [ctx.array(cells.astype(dtype)) for dtype in ("i2", "f4", "f8")]
    halo = grid.halo_init(*fields, ready=ready)
    ms.match(halo)
    assert_fused(ctx, halo)
    assert all(np.array_equal(ctx.read(field), expected) for field in fields)


@each_stencil
def test_a_halo_reduction_is_one_launch(ctx, shape):
    grid = ms.Grid(ctx.comm, shape)
    reduction = grid.halo_reduce_init(*(ctx.array(np.ones(grid.local_shape, t)) for t in "if"))
    ms.match(reduction)
    assert_fused(ctx, reduction)


@pytest.mark.parametrize("neighbours", [8, 26])
def test_a_message_each_way_for_each_neighbour_is_one_launch(ctx, neighbours):
    incoming = ctx.array(np.zeros((neighbours, 3), int))
    pairs = [ctx.matched_ring(ctx.array([i] * 3), incoming[i], i) for i in range(neighbours)]
    assert_fused(ctx, *(request for pair in pairs for request in pair))
    assert ctx.read(incoming)[:, 0].tolist() == list(range(neighbours))


@pytest.mark.parametrize("length", [1, 5000, 300_000])
def test_an_allreduce_is_one_launch(ctx, length):
    request = ctx.comm.allreduce_init(
        ctx.array(np.ones(length)), total := ctx.array([0.0] * length)
    )
    ms.match(request)
    ctx.run(request)
    assert cost_of(lambda: ctx.queue.enqueue(request))["kernel_launches"] == 1
    ctx.queue.synchronize()
    assert (ctx.read(total) == ctx.size).all()


def test_small_exchanges_meet_their_targets():
    one_launch_alone = {"launches": 1, "serial_fences": 0, "host_reads": 0}
    assert gpu_costs.measure() == {"halo": one_launch_alone, "allreduce": one_launch_alone}


@pytest.fixture
def meter(ctx):
    yield ctx and gpu_costs.Meter(ctx.comm, ctx.queue)
    if ctx:
        gpu_double.count_costs(0)


@pytest.mark.parametrize(
    ("length", "stride", "ready", "fences"),
    [(2048, 1, False, 0), (2048, 2, True, 0), (2049, 2, True, 2), (50_000, 2, True, 2)],
)
def test_a_message_costs_no_fence_or_one_release_and_one_acquire(
    ctx, meter, length, stride, ready, fences
):
    buffer = ctx.array(np.full(length * stride, 1 - ctx.rank))[::stride]
    request = ctx.matched_one_way(buffer, ready=ready)
    if costs := meter.as_last(1, request):
        assert (costs["serial_fences"], costs["host_reads"], costs["peer_reads"]) == (fences, 0, 0)
        assert (ctx.read(buffer) == 1).all()


def test_a_large_standard_send_also_pays_for_its_clearance(ctx, meter):
    request = ctx.matched_one_way(ctx.array(np.zeros(50_000)))
    costs = meter.together(request)
    assert costs["serial_fences"] == (4 if ctx.rank else 3)
    assert costs["peer_reads"] == 0


@pytest.mark.rows(*double_row("hip", "shm"), *double_row("hip", "cached", UNCACHED_MEMORY=0))
@pytest.mark.parametrize("length", [10, 5000])
def test_on_amd_flags_are_uncached_if_the_runtime_can(ctx, meter, length):
    request = ctx.matched_one_way(ctx.array(np.zeros((length, 2)))[:, 0], ready=True)
    if costs := meter.as_last(1, request):
        assert (costs["cached_polls"] == 0) == (os.environ.get("GPU_DOUBLE_UNCACHED_MEMORY") != "0")


@pytest.mark.rows(*double_row("hip", "shm"))
@pytest.mark.ranks(1)
@pytest.mark.parametrize("length", [10, 5000])
def test_a_wait_seldom_reads_the_abort_word(ctx, meter, length):
    _send, receive = ctx.matched_ring(*(ctx.array(np.zeros(length)) for _ in range(2)))
    gpu_double.count_costs(60_000)
    ctx.queue.enqueue(receive)
    wait_until(lambda: statistics("host_reads")["host_reads"] >= 3, seconds=60)
    counts = statistics("host_reads", "polls")
    assert counts["polls"] > 1000 * counts["host_reads"]
    ctx.queue.abort()


def test_a_large_exchange_leaves_most_of_the_gpu_free(ctx, meter):
    buffers = [[ctx.array(np.zeros(300_000)) for _ in range(2)] for _ in range(3)]
    requests = [one for tag, pair in enumerate(buffers) for one in ctx.matched_ring(*pair, tag)]
    assert meter.together(*requests)["most_blocks"] == 32


@pytest.mark.rows(*double_row("cuda", "one-resident", RESIDENT_BLOCKS=1))
@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("length", [2000, 100_000])
def test_no_block_waits_for_one_that_is_not_resident(ctx, meter, length):
    incoming = ctx.array(np.zeros((8, length), int))
    pairs = [ctx.matched_ring(ctx.array([i] * length), incoming[i], i) for i in range(8)]
    for _ in range(3):
        assert meter.together(*(request for pair in pairs for request in pair))["most_blocks"] > 4
    assert (np.arange(8) == ctx.read(incoming).T).all()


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


@pytest.mark.ranks(1)
def test_a_dropped_graph_is_destroyed_at_once(ctx):
    """NCCL learns of it by a user object, and its destructor waits for that."""
    before = statistics("user_objects")
    with ctx.queue.record() as graph:
        gpu_double.attach_user_object(ctx.queue.stream.ptr)
    ctx.queue.enqueue_graph(graph)
    ctx.queue.synchronize()
    assert statistics("user_objects") != before
    del graph
    wait_until(lambda: ctx.queue.stream.synchronize() or statistics("user_objects") == before)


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
