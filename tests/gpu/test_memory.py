"""Where a buffer may lie, and how its bytes then travel."""

import contextlib

import numpy as np
import pytest
from harness.configurations import DOUBLES, GPUS, double_row

import mpistream as ms

pytestmark = pytest.mark.rows(*GPUS)
VALUES = np.arange(30_000.0)


def send_into(ctx, blank, comm=None):
    """Sends VALUES into rank 1's `blank`, and returns how they went."""
    comm = comm or ctx.comm
    buffer = blank if ctx.rank else ctx.array(VALUES)
    with comm.recv_init(buffer, 0) if ctx.rank else comm.send_init(buffer, 1) as request:
        ms.match(request)
        ctx.run(request)
        assert np.array_equal(ctx.read(buffer), VALUES)
        return request.explain()


def test_a_send_never_races_a_slow_packing_kernel(ctx):
    steps = 200
    buffer, log = ctx.array(np.full(64, -1)), ctx.array(np.zeros(steps + 1, int))
    request = ctx.matched_one_way(buffer)
    for step in range(steps):
        if ctx.rank == 0:
            ctx.queue.enqueue_kernel(ctx.kernels.fill, buffer[:32], step)
            ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.0002)
            ctx.queue.enqueue_kernel(ctx.kernels.fill, buffer[32:], step)
        ctx.queue.enqueue_start(request)
        ctx.queue.enqueue_wait(request)
        if ctx.rank == 1 and step % 20 == 0:
            ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.003)
        ctx.queue.enqueue_kernel(ctx.kernels.append, log, buffer)
    ctx.queue.synchronize()
    assert ctx.read(log)[1:].tolist() == list(range(steps))


@pytest.mark.parametrize(("scale", "method"), [(1, "in packets"), (400, "directly through IPC")])
def test_pooled_arrays_and_a_slice_each_get_their_own_bytes(ctx, scale, method):
    shapes = [(4, 5, scale), (7, scale), (3, 3, scale), (7, scale), (20, scale)]
    sent = [np.random.default_rng(i).random(shape) for i, shape in enumerate(shapes)]
    arrays = [ctx.array(values * (ctx.rank == 0)) for values in sent]
    requests = list(map(ctx.one_way, [arrays[0], arrays[2], arrays[4][5:11]]))
    ms.match(*requests)
    ctx.run(*requests)
    assert all(method in request.explain() for request in requests)
    if ctx.rank == 1:
        sent[1][:] = sent[3][:] = sent[4][:5] = sent[4][11:] = 0
    assert all(map(np.array_equal, map(ctx.read, arrays), sent))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "c16"])
def test_a_small_message_may_begin_and_end_at_any_byte(ctx, dtype):
    cuts = [slice(start, start + 37 * step, step) for start in range(4) for step in (1, 3)]
    sent = np.arange(1, 121).astype(dtype)
    arrays = [ctx.array(sent * (ctx.rank == 0)) for _ in cuts]
    requests = [ctx.one_way(array[cut]) for array, cut in zip(arrays, cuts, strict=True)]
    ms.match(*requests)
    ctx.run(*requests)
    for array, cut in zip(arrays, cuts, strict=True):
        expected = sent * (ctx.rank == 0)
        expected[cut] = sent[cut]
        assert np.array_equal(ctx.read(array), expected)


@pytest.mark.parametrize("length", [10, 30_000])
@pytest.mark.parametrize("ready", [False, True])
def test_no_peer_writes_a_buffer_once_its_queue_is_aborted_and_freed(ctx, length, ready):
    buffer = ctx.array(np.full(length, 1 - ctx.rank))
    request, queue = ctx.matched_one_way(buffer, ready=ready), ms.Queue(ctx.new_stream())
    if ctx.rank == 1:
        queue.enqueue_start(request)
        queue.synchronize()  # so the sender has its clearance
        queue.abort()
        queue.free()
    ctx.barrier()
    if ctx.rank == 0:
        with contextlib.suppress(ms.PeerError), queue:
            queue.enqueue(request)
    ctx.barrier()
    assert (ctx.read(buffer) == 1 - ctx.rank).all()


@pytest.mark.parametrize("allocator", ["malloc_async", "malloc_managed"])
def test_memory_that_cannot_be_exported_is_visibly_staged(ctx, allocator):
    with ctx.cupy.cuda.using_allocator(getattr(ctx, allocator)):
        blank = ctx.array(0 * VALUES)
    assert "staged" in send_into(ctx, blank)


@pytest.mark.rows(*double_row("cuda", "no-peers", PEER_ACCESS=0))
@pytest.mark.parametrize("memory", ["ordinary", "comm"])
def test_gpus_without_peer_access_stage_through_the_host(ctx, memory):
    assert "staged through host memory" in send_into(ctx, ctx.array(0 * VALUES, memory))


@pytest.mark.parametrize("ranks", [(0, 1), (0,), (1,)], ids=str)
def test_ipc_can_be_turned_off(ctx, monkeypatch, ranks):
    monkeypatch.setenv("MPISTREAM_GPU_IPC", "0" if ctx.rank in ranks else "1")
    with ms.Comm(ctx.mpi) as comm:
        assert "staged through host memory" in send_into(ctx, ctx.array(0 * VALUES), comm)


def test_the_proxy_needs_no_gpu_aware_mpi(ctx):
    with ms.Comm(ctx.mpi, transport="proxy") as comm:
        assert "pinned memory" in send_into(ctx, ctx.array(0 * VALUES), comm)


@pytest.mark.parametrize("transport", ["shm", "proxy"])
@pytest.mark.parametrize("memory", ["ordinary", "comm"])
@pytest.mark.parametrize("length", [4, 60_000])
def test_a_host_rank_and_a_gpu_rank_share_a_halo(ctx, host_queue, transport, memory, length):
    on_host = ctx.rank == 0
    queue = host_queue if on_host else ctx.queue
    with ms.Comm(ctx.mpi, transport=transport) as comm:
        grid = ms.Grid(comm, (2, length), ghost=(1, 0), dims=(2, 1))
        field = ctx.array(np.zeros(grid.local_shape, int), memory)
        if on_host:
            field = (comm if memory == "comm" else np).zeros(grid.local_shape, int)
        whole = np.arange(2 * length).reshape(2, length)
        grid.distribute(whole, field)
        requests = grid.halo_init(field), grid.halo_reduce_init(field)
        ms.match(*requests)
        for request in requests * 2:
            queue.enqueue_start(request)
            queue.enqueue_wait(request)
        queue.synchronize()
        collected = grid.collect(field)
        assert np.array_equal(collected, 9 * whole) if on_host else collected is None


@pytest.mark.ranks(1)
def test_a_request_must_be_where_its_queue_is(ctx, host_queue):
    on_host = ctx.matched_ring(np.ones(1), np.zeros(1))
    on_gpu = ctx.matched_ring(ctx.array([1]), ctx.array([0]))
    with pytest.raises(ms.UsageError, match=r"on the host.*on GPU 0"):
        ctx.queue.enqueue_start(*on_gpu, *on_host)
    with pytest.raises(ms.UsageError, match=r"on GPU 0.*on the host"):
        host_queue.enqueue_start(*on_gpu)
    with pytest.raises(ms.UsageError, match=r"the host.*GPU 0"):
        ms.Grid(ctx.comm, 4).halo_init(np.zeros(6), ctx.array(np.zeros(6)))
    ctx.run(*on_gpu)


@pytest.mark.rows(*DOUBLES)
@pytest.mark.ranks(1)
def test_a_buffer_on_another_gpu_needs_a_queue_there(ctx):
    with ctx.cupy.cuda.Device(1):
        outgoing, incoming, queue = ctx.array([5]), ctx.array([0]), ctx.new_queue()
    requests = ctx.matched_ring(outgoing, incoming)
    with pytest.raises(ms.UsageError, match=r"on GPU 1.*on GPU 0"):
        ctx.queue.enqueue_start(*requests)
    queue.enqueue_kernel(ctx.kernels.copy, incoming, outgoing)
    queue.enqueue_start(*requests)
    queue.enqueue_wait()
    queue.synchronize()
    assert ctx.read(incoming) == 5
    assert ctx.comm.zeros(3, like=incoming).device.id == 1
    assert ctx.cupy.cuda.Device().id == 0


@pytest.mark.ranks(1)
def test_zeros_like_a_gpu_array(ctx):
    like = ctx.array([0])
    for shape in [(), 0, (3, 0), (100, 70), (100, 70)]:
        made = ctx.comm.zeros(shape, np.int16, like=like)
        np.testing.assert_array_equal(ctx.read(made), np.zeros(shape, np.int16), strict=True)
        made.fill(1)
    with pytest.raises(MemoryError):
        ctx.comm.zeros(2**50, np.uint8, like=like)
    ctx.assert_usable()
