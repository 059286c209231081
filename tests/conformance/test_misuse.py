"""Misuse raises at the call, changes nothing, and leaves the queue usable."""

import numpy as np
import pytest
from mpi4py import MPI

import mpistream as ms

pytestmark = pytest.mark.ranks(1)
each_init = pytest.mark.parametrize("init", ["send_init", "recv_init"])


@pytest.fixture(autouse=True)
def _still_usable(ctx):
    yield
    if ctx:
        ctx.assert_usable()


def loopback(ctx):
    return ctx.matched_ring(ctx.array([1]), ctx.array([0]))


def test_the_error_classes():
    for error in (ms.UsageError, ms.MatchError, ms.Timeout, ms.PeerError, ms.TransportError):
        assert issubclass(error, ms.Error)
    assert issubclass(ms.UsageError, ValueError)
    assert issubclass(ms.Timeout, TimeoutError)


@each_init
def test_a_bad_rank(ctx, init):
    for peer in (ctx.size, -77, 2**32, 2**70, 0.0, "0", None):
        with pytest.raises(ms.UsageError, match=str(peer)):
            getattr(ctx.comm, init)(ctx.array([0]), peer)


@each_init
def test_a_bad_tag(ctx, init):
    for tag in (-77, MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) + 1, 2**32, 1.5, None):
        with pytest.raises(ms.UsageError, match="tag"):
            getattr(ctx.comm, init)(ctx.array([0]), 0, tag)


@each_init
def test_a_wildcard(ctx, init):
    for peer, tag in [(MPI.ANY_SOURCE, 0), (0, MPI.ANY_TAG)]:
        with pytest.raises(ms.UsageError, match="wildcard"):
            getattr(ctx.comm, init)(ctx.array([0]), peer, tag)


@each_init
def test_a_buffer_that_is_not_plain_data(ctx, init):
    for buffer in (np.zeros(2, object), np.zeros(2, "i4,O"), [1, 2], "text", 3, None):
        with pytest.raises(ms.UsageError, match="buffer"):
            getattr(ctx.comm, init)(buffer, 0)


def test_a_read_only_receive_buffer(ctx):
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    for buffer in (frozen, b"bytes", memoryview(bytearray(3)).toreadonly()):
        with pytest.raises(ms.UsageError, match="read-only"):
            ctx.comm.recv_init(buffer, 0)


@pytest.mark.parametrize("strides", [(0, 8), (8, 8)], ids=["broadcast", "sliding-window"])
def test_a_receive_buffer_whose_elements_overlap(ctx, strides):
    with pytest.raises(ms.UsageError, match="overlap"):
        ctx.comm.recv_init(np.lib.stride_tricks.as_strided(np.zeros(9), (3, 3), strides), 0)


def test_a_receive_into_some_fields_of_a_struct(ctx):
    particles = np.zeros(4, [("x", float), ("y", float), ("z", float)])
    for fields in (["x", "z"], ["z", "x"]):
        with pytest.raises(ms.UsageError, match=r"leaves out: \['y'\]"):
            ctx.comm.recv_init(particles[fields], 0)


def test_bad_arguments_to_zeros(ctx):
    for arguments in [(-1,), (2.5,), (3, object), (3, "nonsense"), (3, float, [0])]:
        with pytest.raises(ms.UsageError):
            ctx.comm.zeros(*arguments)
    for size in (2**50, 2**70):
        with pytest.raises(MemoryError):
            ctx.comm.zeros(size, np.uint8)


def test_a_start_before_match(ctx):
    send, receive = ctx.comm.send_init(ctx.array([1]), 0), ctx.comm.recv_init(ctx.array([0]), 0)
    with pytest.raises(ms.UsageError, match="match"):
        ctx.queue.enqueue_start(send)
    ms.match(send, receive)
    ctx.run(send, receive)


def test_two_starts(ctx):
    send, receive = loopback(ctx)
    with pytest.raises(ms.UsageError, match="twice"):
        ctx.queue.enqueue_start(send, send)
    ctx.queue.enqueue_start(send)
    for queue in (ctx.queue, ctx.new_queue()):
        with pytest.raises(ms.UsageError, match="already started"):
            queue.enqueue_start(receive, send)
    ctx.queue.enqueue_start(receive)  # the refused calls started nothing
    ctx.queue.enqueue_wait(send, receive)
    ctx.run(send, receive)


def test_a_wait_with_no_start(ctx):
    send, receive = loopback(ctx)
    ctx.queue.enqueue_start(send)
    with pytest.raises(ms.UsageError, match="no start"):
        ctx.queue.enqueue_wait(send, receive)
    ctx.queue.enqueue_start(receive)
    ctx.queue.enqueue_wait(send, receive)
    with pytest.raises(ms.UsageError, match="no start"):
        ctx.queue.enqueue_wait(send)


def test_a_wait_on_another_queue(ctx):
    requests = loopback(ctx)
    ctx.queue.enqueue_start(*requests)
    with pytest.raises(ms.UsageError, match="another queue"):
        ctx.new_queue().enqueue_wait(*requests)
    ctx.queue.enqueue_wait()


def test_a_freed_request(ctx):
    send, _ = loopback(ctx)
    send.free()
    send.free()
    for call in (ctx.queue.enqueue_start, ctx.queue.enqueue_wait, ms.match, ms.imatch):
        with pytest.raises(ms.UsageError, match="freed"):
            call(send)


def test_a_freed_queue(ctx):
    send, _ = loopback(ctx)
    with ctx.new_queue() as queue, queue.record() as graph:
        pass
    for call in (
        lambda: queue.enqueue_start(send),
        lambda: queue.enqueue_kernel(print),
        lambda: queue.enqueue_graph(graph),
        lambda: queue.record().__enter__(),
        queue.enqueue_wait,
        queue.enqueue_event,
        queue.synchronize,
    ):
        with pytest.raises(ms.UsageError, match="freed"):
            call()


def test_a_freed_comm(ctx):
    with ms.Comm(ctx.mpi) as comm:
        request = comm.send_init(ctx.array([0]), MPI.PROC_NULL)
        ms.match(request)
        grid = ms.Grid(comm, 4)
        field = grid.zeros()
    comm.free()
    for call in (
        lambda: comm.send_init(field, 0),
        lambda: comm.zeros(1),
        lambda: grid.halo_init(field),
        lambda: grid.collect(field),
        lambda: ctx.queue.enqueue_start(request),
    ):
        with pytest.raises(ms.UsageError, match="freed"):
            call()


def test_arguments_of_the_wrong_type(ctx):
    queue, requests = ctx.queue, loopback(ctx)
    calls = [queue.enqueue_start, queue.enqueue_wait, queue.enqueue_kernel, queue.enqueue_graph]
    for call in (*calls, ms.match, ms.Comm, ms.Queue):
        for wrong in (list(requests), 3, queue):
            with pytest.raises(ms.UsageError):
                call(wrong)


def test_one_request_twice_in_a_match(ctx):
    request = ctx.comm.send_init(ctx.array([0]), 0)
    with pytest.raises(ms.UsageError, match="twice"):
        ms.match(request, request)


def test_a_bad_timeout(ctx):
    for call in (ctx.queue.synchronize, ctx.queue.enqueue_event().wait, ms.match, ms.imatch().wait):
        for timeout in (-1, float("nan"), "1"):
            with pytest.raises(ms.UsageError, match="timeout"):
                call(timeout=timeout)


@pytest.mark.parametrize(
    ("name", "value"),
    [("TIMEOUT", "soon"), ("TIMEOUT", "-1"), ("TRANSPORT", "pigeon"), ("RANKS_PER_NODE", "0")],
)
def test_a_bad_setting(ctx, name, value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(f"MPISTREAM_{name}", value)
        with pytest.raises(ms.UsageError, match=f"MPISTREAM_{name}"):
            ms.Comm(ctx.mpi)


@pytest.mark.ranks(3)
def test_one_ranks_bad_comm_argument_raises_on_all(ctx):
    with pytest.raises(ms.UsageError, match="pigeon"):
        ms.Comm(ctx.mpi, transport="pigeon" if ctx.rank == 1 else "auto")


@pytest.mark.ranks(2)
def test_ranks_that_disagree_about_a_comm(ctx):
    with pytest.raises(ms.MatchError, match=r"ranks_per_node=2.*ranks_per_node=3"):
        ms.Comm(ctx.mpi, ranks_per_node=2 + ctx.rank)


@pytest.mark.ranks(2)
def test_a_named_transport_never_falls_back(ctx):
    with (
        pytest.raises(ms.TransportError, match="shm"),
        ms.Comm(ctx.mpi, transport="shm", ranks_per_node=1) as comm,
    ):
        ms.match(
            comm.send_init(ctx.array([0]), ctx.right), comm.recv_init(ctx.array([0]), ctx.left)
        )
