import threading

import pytest
from harness.configurations import GPUS

import mpistream as ms


@pytest.fixture(params=GPUS, ids=lambda row: row.stream)
def gpu_environment(request, gpu_double_build):
    """For a launch of its own."""
    return request.param.environment


@pytest.fixture
def host_queue(ctx):
    if ctx is None:  # the ranks have the real one
        yield None
        return
    with ms.Queue() as queue:
        yield queue


@pytest.fixture
def block(host_queue):
    """`release = block(queue)` keeps a GPU queue inside a wait until `release()` is called."""
    gate = threading.Event()

    def enqueue(queue):
        host_queue.enqueue_kernel(gate.wait, 30)
        queue.enqueue_wait(host_queue.enqueue_event())
        return gate.set

    yield enqueue
    gate.set()
