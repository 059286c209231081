"""Ctrl-C in the blocking calls that jobs/test_endings.py leaves out.

Each test follows the program that its ranks run.
"""

import itertools
import signal
import time
from functools import partial

import numpy as np
import pytest

import mpistream as ms
from soak import streams
from soak.launches import ROWS, on_two_ranks, say
from soak.timers import signal_self_at

_PATIENCE = 2  # seconds. The promise is one, but the machine may be crowded.


def press_ctrl_c_soon():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    moment = time.monotonic() + 0.05
    signal_self_at(signal.SIGINT, moment)
    return moment


def interrupt(name, call):
    try:
        moment = press_ctrl_c_soon()
        call()
    except KeyboardInterrupt:
        say(call=name, seconds=time.monotonic() - moment)


def forever(call):
    for _ in itertools.count():
        call()


def interrupt_calls_on_a_silent_peer(stream_name):
    stream = streams.Host() if stream_name == "host" else streams.GpuDouble()
    comm = ms.Comm()
    new_array = partial(stream.array, np.zeros(4))
    silent = [comm.allreduce_init(new_array(), new_array()) for _ in range(2)]
    loop = comm.send_init(new_array(), comm.rank), comm.recv_init(new_array(), comm.rank)
    others = [ms.Comm() for _ in range(4)]  # an interrupted collective spoils its Comm
    counted = others[0].alltoallv_init(new_array(), new_array())
    ms.match(*silent, *loop, counted)
    if comm.rank == 0:
        time.sleep(60)

    def recorded(queue, *requests):
        with queue.record() as graph:
            queue.enqueue_start(*requests)
            queue.enqueue_wait()
        return graph

    with stream.queue() as queue:  # not stuck, but never done
        graph = recorded(queue, *loop)
        interrupt("replay", lambda: (queue.enqueue_graph(graph, 2**60), queue.synchronize()))
        queue.abort()
    with stream.queue() as queue:
        graph = recorded(queue, silent.pop())
        queue.enqueue_graph(graph)
        interrupt("synchronize", queue.synchronize)
        interrupt("Event.wait", queue.enqueue_event().wait)
    with stream.queue() as queue:
        graph = recorded(queue, silent.pop())
        for _ in range(65_536 if stream_name == "host" else 0):
            queue.enqueue_graph(graph)
        interrupt("enqueue_graph", partial(forever, partial(queue.enqueue_graph, graph)))
        interrupt("enqueue_kernel", partial(forever, partial(queue.enqueue_kernel, int)))
        interrupt("enqueue_event", partial(forever, queue.enqueue_event))
        queue.abort()

    interrupt("set_counts", lambda: counted.set_counts([1, 1]))
    unmatched = others[1].alltoallv_init(new_array(), new_array())
    interrupt("early set_counts", lambda: unmatched.set_counts([1, 1]))
    interrupt("match", lambda: ms.match(comm.barrier_init("mpi")))
    grid = ms.Grid(others[2], 4)
    interrupt("distribute", lambda: grid.distribute(None, grid.zeros()))
    interrupt("Mesh", lambda: ms.Mesh(others[3], {}, {}))
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", ["openmpi-shm", "cuda-proxy"])
def test_ctrl_c_interrupts_calls_that_wait_for_a_silent_peer(name):
    stream = ROWS[name].stream
    ending = on_two_ranks(name, interrupt_calls_on_a_silent_peer, stream, succeeds=False)
    assert len(ending.reports) == 11, ending.output
    assert max(ending.field("seconds")) < _PATIENCE, ending.reports


def interrupt_the_end(how):
    from mpi4py import MPI

    if how == "Comm":
        comm = MPI.COMM_WORLD
        ms.Comm(MPI.COMM_SELF).free()  # or Ctrl-C might come during the imports
    else:
        comm, queue = ms.Comm(), ms.Queue()
        barrier = comm.barrier_init()
        ms.match(barrier)
    if comm.rank == 0:
        time.sleep(60)
    if how in ("drain", "Finalize"):
        queue.enqueue_start(barrier)
        queue.enqueue_wait()
    say(pressed=press_ctrl_c_soon())
    if how == "Finalize":
        MPI.Finalize()
    if how == "Comm":
        ms.Comm()


@pytest.mark.parametrize("how", ["drain", "slow peer", "Finalize", "Comm"])
def test_ctrl_c_ends_a_job_that_waits_to_begin_or_end(how):
    ending = on_two_ranks("mpich-shm", interrupt_the_end, how, succeeds=False)
    [pressed] = ending.field("pressed")
    assert 0 < time.monotonic() - pressed < 5 * _PATIENCE, ending.output  # with the job's own end
