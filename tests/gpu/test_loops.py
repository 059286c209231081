"""How a GPU stream runs a graph until a flag is set: in a WHILE node, or else from a thread."""

import ctypes

import numpy as np
import pytest
from harness.configurations import TORCH_GPUS, double_row
from harness.gpu_double import statistics

import mpistream as ms

WITH_WHILE_NODES = double_row("cuda", "shm")
WITHOUT = [
    *double_row("cuda", "old-driver", DRIVER_VERSION=12020, HARDWARE_QUEUES=1),
    *double_row("hip", "shm"),
]


def graph_launches(ctx, also=lambda: None):
    """Of a loop with 20 replays."""
    count, total = ctx.array([236]), ctx.array([0])
    ms.match(verdict := ctx.comm.allreduce_init(count, total, "max"))
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_kernel(ctx.kernels.add, count, 1)
        ctx.queue.enqueue(verdict)
        also()
    before = statistics("graph_launches")["graph_launches"]
    ctx.queue.enqueue_graph(graph, 1000, until=total.view(np.uint8)[1:2])
    ctx.queue.enqueue_kernel(ctx.kernels.add, count, 1000)
    ctx.queue.synchronize()
    assert ctx.read(count) == 1256
    return statistics("graph_launches")["graph_launches"] - before


@pytest.mark.rows(*WITH_WHILE_NODES)
def test_a_while_node_needs_one_launch(ctx):
    assert graph_launches(ctx) == 1


@pytest.mark.rows(*WITH_WHILE_NODES)
def test_a_thread_runs_a_graph_that_a_while_node_forbids(ctx):
    def add_host_function():
        stream, free = ctypes.c_void_p(ctx.queue.stream.ptr), ctypes.CDLL(None).free
        assert ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(stream, free, None) == 0

    assert graph_launches(ctx, add_host_function) == 20


@pytest.mark.rows(*WITHOUT)
@pytest.mark.parametrize("priority", [0, -1])
def test_a_thread_runs_it_beside_a_stream_of_any_priority(ctx, priority):
    stream = ctypes.c_void_p()
    hip = ctypes.CDLL("libamdhip64.so.7")  # both machines have HIP's face
    assert hip.hipStreamCreateWithPriority(ctypes.byref(stream), 1, priority) == 0
    with ms.Queue(stream.value) as ctx.queue:
        assert graph_launches(ctx) == 20


@pytest.mark.rows(*TORCH_GPUS)
def test_torchs_graph_stops_too(ctx):
    torch, count, total = ctx.torch, ctx.array([250]), ctx.array([0])
    ms.match(verdict := ctx.comm.allreduce_init(count, total, "max"))
    with ms.Queue(torch.cuda.Stream()) as queue:
        with queue.record() as graph:
            queue.enqueue_kernel(ctx.kernels.add, count, 1)
            queue.enqueue(verdict)
        queue.enqueue_graph(graph, 1000, until=total.view(np.uint8)[1:2])
    assert ctx.read(count) == 256
