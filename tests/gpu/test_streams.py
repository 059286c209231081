"""Stream objects, the streams that arrays name, launchers and events."""

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from harness.configurations import GPUS

import mpistream as ms

pytestmark = [pytest.mark.rows(*GPUS), pytest.mark.ranks(1)]

SHAPES = {
    "cupy": lambda stream: stream,
    "protocol": lambda stream: SimpleNamespace(__cuda_stream__=lambda: (0, stream.ptr)),
    "protocol-attribute": lambda stream: SimpleNamespace(__cuda_stream__=(0, stream.ptr)),
    "older-cupy": lambda stream: SimpleNamespace(ptr=stream.ptr),
    "torch": lambda stream: SimpleNamespace(cuda_stream=stream.ptr),
    "numba": lambda stream: SimpleNamespace(handle=ctypes.c_void_p(stream.ptr)),
    "handle": lambda stream: stream.ptr,
}


class InterfaceOnly:
    def __init__(self, array):
        self._array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


class DlpackOnly:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("shape", SHAPES)
def test_any_librarys_stream_will_do(ctx, shape):
    stream, outgoing, incoming = ctx.new_stream(), ctx.array([0]), ctx.array([0])
    requests, given, seen = ctx.matched_ring(outgoing, incoming), SHAPES[shape](stream), []
    with ms.Queue(given) as queue:
        assert queue.stream is given
        with stream:
            ctx.kernels.sleep(0.02)
            ctx.kernels.fill(outgoing, 5)
        queue.enqueue_start(*requests)
        queue.enqueue_wait()
        queue.enqueue_kernel(lambda: seen.append(ctx.cupy.cuda.get_current_stream().ptr))
        stream.synchronize()
        assert ctx.read(incoming) == 5
    assert seen == [stream.ptr]
    assert ctx.cupy.cuda.get_current_stream().ptr == 0


DEFAULTS = {
    "legacy": lambda cupy: cupy.cuda.Stream.null,
    "per-thread": lambda cupy: cupy.cuda.Stream.ptds,
    "handle": lambda cupy: 0,
    "numba": lambda cupy: SimpleNamespace(handle=ctypes.c_void_p()),
}


@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("default", DEFAULTS)
def test_a_default_stream_will_do(ctx, default):
    outgoing, incoming = ctx.array([0]), ctx.array([0])
    requests, streams = ctx.matched_ring(outgoing, incoming), ctx.cupy.cuda.Stream

    def step():
        queue.enqueue(*requests)
        ctx.kernels.copy(outgoing, incoming)
        ctx.kernels.add(outgoing, 1)

    current = streams.ptds if default == "per-thread" else streams.null
    with current, ms.Queue(DEFAULTS[default](ctx.cupy)) as queue:
        ctx.kernels.sleep(0.02)
        ctx.kernels.fill(outgoing, 100)
        step()
        with queue.record() as graph:
            step()
        queue.enqueue_graph(graph, 5)
        step()
        assert ctx.read(outgoing) == 107


def test_a_per_thread_stream_is_for_its_own_thread(ctx):
    requests = ctx.matched_ring(ctx.array([5]), incoming := ctx.array([0]))
    with ms.Queue(ctx.cupy.cuda.Stream.ptds) as queue, ThreadPoolExecutor(1) as thread:
        with pytest.raises(ms.UsageError, match="another thread's default stream"):
            thread.submit(queue.enqueue, *requests).result()
        queue.enqueue_kernel(ctx.kernels.sleep, 0.05)
        queue.enqueue(*requests)
        thread.submit(queue.synchronize).result()
        assert ctx.cupy.cuda.Stream.ptds.done
    assert ctx.read(incoming) == 5


def test_an_unknown_protocol_is_refused(ctx):
    with pytest.raises(ms.UsageError, match="version 1"):
        ms.Queue(SimpleNamespace(__cuda_stream__=lambda: (1, ctx.queue.stream.ptr)))


def send_what_another_stream_is_still_writing(ctx, wrap, producer):
    outgoing, incoming = ctx.array([0]), ctx.array([0])
    ctx.assert_usable()  # so that no first use waits for the GPU by chance
    receive = ctx.comm.recv_init(incoming, 0)
    with producer:
        ctx.kernels.sleep(0.2)
        ctx.kernels.fill(outgoing, 5)
        send = ctx.comm.send_init(wrap(outgoing), 0)
    ms.match(send, receive)
    ctx.run(send, receive)
    assert ctx.read(incoming) == 5


each_producer = pytest.mark.parametrize("is_default", [False, True], ids=["own", "default"])


@each_producer
def test_the_interfaces_stream_is_followed(ctx, is_default):
    producer = ctx.cupy.cuda.Stream.null if is_default else ctx.new_stream()
    send_what_another_stream_is_still_writing(ctx, InterfaceOnly, producer)


@each_producer
def test_dlpacks_stream_is_followed(ctx, is_default):
    producer = ctx.cupy.cuda.Stream.null if is_default else ctx.new_stream()
    send_what_another_stream_is_still_writing(ctx, DlpackOnly, producer)


@pytest.mark.parametrize("stream", [None, 0])
def test_numbas_names_for_the_default_stream_are_followed(ctx, stream):
    def as_numbas(array):
        wrapped = InterfaceOnly(array)
        wrapped.__cuda_ndarray__ = True
        wrapped.__cuda_array_interface__ |= {"stream": stream}
        return wrapped

    send_what_another_stream_is_still_writing(ctx, as_numbas, ctx.cupy.cuda.Stream.null)


def test_a_bad_interface_is_refused(ctx):
    array = ctx.array([0])
    for change, words in [
        ({"stream": 0}, "stream 0"),
        ({"mask": array}, "mask"),
        ({"data": (array.data.ptr, True)}, "read-only"),
        ({"data": (np.zeros(1).ctypes.data, False)}, "address"),
    ]:
        wrapped = InterfaceOnly(array)
        wrapped.__cuda_array_interface__ |= change
        with pytest.raises(ms.UsageError, match=words):
            ctx.comm.recv_init(wrapped, 0)


def test_a_launcher_runs_at_once_and_raises_at_the_call(ctx, block):
    release, calls = block(ctx.queue), []
    ctx.queue.enqueue_kernel(calls.append, 1)
    assert calls == [1]
    with pytest.raises(ZeroDivisionError):
        ctx.queue.enqueue_kernel(divmod, 1, 0)
    release()
    ctx.assert_usable()


def test_a_gpu_queue_follows_a_host_queue(ctx, block):
    value = ctx.array([0])
    release = block(ctx.queue)
    ctx.queue.enqueue_kernel(ctx.kernels.fill, value, 5)
    done = ctx.queue.enqueue_event()
    with pytest.raises(ms.Timeout):
        done.wait(0.05)
    release()
    done.wait()
    assert ctx.read(value) == 5


def test_events_pass_back_and_forth_between_gpu_and_host(ctx, host_queue):
    """The host looks only at CuPy's events, as a copy could queue behind the blocked stream."""
    marks, seen, is_enqueued = [], [], threading.Event()

    def look():
        time.sleep(0.02)  # time for a GPU that does not wait to run ahead
        seen.append(sum(mark.done for mark in marks))

    host_queue.enqueue_kernel(is_enqueued.wait, 30)
    for _ in range(10):
        ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.01)
        marks.append(ctx.queue.stream.record())
        host_queue.enqueue_wait(ctx.queue.enqueue_event())
        host_queue.enqueue_kernel(look)
        ctx.queue.enqueue_wait(host_queue.enqueue_event())
    is_enqueued.set()
    ctx.queue.synchronize()
    assert seen == list(range(1, 11))
