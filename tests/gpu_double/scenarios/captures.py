"""Stream capture, graphs and user objects."""

import ctypes
import itertools
import threading
import time

from gpu_double.scenarios import driver, on_both, scenario, violation
from gpu_double.scenarios.driver import (
    IS_HIP,
    call,
    create,
    launch,
    new_stream,
    on_another_thread,
    out,
    read,
    record,
    status_of,
    zeros,
)

GLOBAL, THREAD_LOCAL, RELAXED = MODES = range(3)
NONE, ACTIVE, INVALID = range(3)
ILLEGAL_STATE, UNSUPPORTED, INVALIDATED, UNJOINED = 401, 900, 901, 904
ISOLATION, IMPLICIT, CAPTURED_EVENT, WRONG_THREAD = range(905, 909)
MOVE = 1


def begin(stream=None, mode=RELAXED):
    call("cuStreamBeginCapture_v2", stream := stream or new_stream(), mode)
    return stream


def end(stream):
    call("cuStreamEndCapture", stream, ctypes.byref(graph := ctypes.c_uint64()))
    return graph.value


def status_of_end(stream):
    return status_of("cuStreamEndCapture", stream, out())


def info(stream):
    """The capture's status, id and graph."""
    values = [ctypes.c_uint64() for _ in range(3)]
    call("cuStreamGetCaptureInfo_v2", stream, *map(ctypes.byref, values), None, None)
    return [value.value for value in values]


def state(stream):
    return info(stream)[0]


def instantiate(graph):
    executable = create("cuGraphInstantiateWithFlags", graph, 0)
    call("cuGraphDestroy", graph)
    return executable


def fork(stream):
    call("cuStreamWaitEvent", branch := new_stream(), record(stream), 0)
    return branch


def exchange_mode(mode):
    call("cuThreadExchangeStreamCaptureMode", ctypes.byref(value := ctypes.c_int(mode)))
    return value.value


@on_both
def kernels_and_host_functions_are_replayed_in_any_stream():
    total, calls = zeros(), []
    launch("add", stream := begin(), total, 1)
    call("cuLaunchHostFunc", stream, driver.callback(lambda: calls.append(1)), 0)
    graph = instantiate(end(stream))
    assert (read(total), calls) == ([0], [])
    for count, target in enumerate((stream, 0, 2), 1):
        call("cuGraphLaunch", graph, target)
        assert (read(total), len(calls)) == ([count], count)


@on_both
def illegal_calls_invalidate():
    graph = instantiate(end(begin()))
    for illegal, status in (
        (lambda stream: status_of("cuStreamQuery", stream), UNSUPPORTED),
        (lambda stream: status_of("cuCtxSynchronize"), UNSUPPORTED),
        (lambda stream: status_of("cuGraphLaunch", graph, stream), UNSUPPORTED),
        (lambda stream: status_of("cuEventQuery", record(stream)), CAPTURED_EVENT),
    ):
        assert illegal(stream := begin()) == status
        assert status_of_end(stream) == INVALIDATED


@on_both
def each_capture_has_its_own_id_and_graph():
    ids = set()
    for stream in [new_stream(), new_stream()] * 2:
        status, number, graph = info(begin(stream))
        assert status == ACTIVE
        assert info(fork(stream)) == [ACTIVE, number, graph]
        assert end(stream) == graph
        assert info(stream) == [NONE, 0, 0]
        ids.add(number)
    assert len(ids) == 4


@on_both
def modes_decide_which_threads_may_make_unsafe_calls():
    def attempt(name, mode):
        assert exchange_mode(mode) == GLOBAL
        status = status_of(name, idle) if name == "cuStreamQuery" else status_of(name, out(), 8)
        assert exchange_mode(GLOBAL) == mode
        return status

    idle, names = new_stream(), ("cuMemAlloc_v2", "cuStreamQuery")
    for name, capture, thread, is_own in itertools.product(names, MODES, MODES, (False, True)):
        streams = [begin(mode=capture), begin(mode=capture)]
        status = attempt(name, thread) if is_own else on_another_thread(attempt, name, thread)
        minds_others = thread == GLOBAL or (IS_HIP and name == "cuStreamQuery")
        is_strict = capture != RELAXED if is_own else capture == GLOBAL and minds_others
        is_refused = is_strict and thread != RELAXED
        assert status == UNSUPPORTED * is_refused
        assert list(map(status_of_end, streams)) == [INVALIDATED * is_refused] * 2


@on_both
def only_a_relaxed_capture_may_end_on_another_thread():
    assert on_another_thread(status_of_end, begin()) == 0
    assert on_another_thread(status_of_end, begin(mode=THREAD_LOCAL)) == WRONG_THREAD


@on_both
def an_earlier_event_of_a_captured_stream():
    for name in ("cuEventQuery", "cuEventSynchronize"):
        call("cuEventSynchronize", event := record(stream := new_stream()))
        begin(stream)
        assert status_of("cuStreamWaitEvent", new_stream(), event, 0) == ISOLATION * IS_HIP
        assert state(stream) == ACTIVE
        assert status_of(name, event) == CAPTURED_EVENT * IS_HIP
        assert status_of_end(stream) == INVALIDATED * IS_HIP


@on_both
def the_legacy_stream_beside_a_captured_one():
    address, stream = zeros(), begin()
    assert state(0) == NONE
    end(stream)
    stream = begin(new_stream(is_blocking=True))
    assert status_of("cuStreamIsCapturing", 0, out()) == IMPLICIT
    assert status_of("cuStreamGetCaptureInfo_v2", 0, out(), None, None, None, None) == IMPLICIT
    assert state(stream) == ACTIVE
    assert launch("add", 0, address, 1) == IMPLICIT
    assert status_of_end(stream) == INVALIDATED


@on_both
def a_synchronous_copy_beside_a_capture():
    address, stream = zeros(), begin()
    assert status_of("cuMemcpy", out(), address, 8) == IMPLICIT * IS_HIP
    assert status_of_end(stream) == INVALIDATED * IS_HIP


def invalidated(address):
    launch("add", stream := begin(), address, 1)
    status_of("cuStreamQuery", stream)
    assert status_of_end(stream) == INVALIDATED
    return stream


def unjoined(address):
    launch("add", branch := fork(stream := begin()), address, 1)
    assert status_of_end(stream) == UNJOINED
    return stream, branch


@scenario("cuda")
def a_failed_capture_frees_its_streams():
    address = zeros()
    for stream in (invalidated(address), *unjoined(address)):
        assert state(stream) == NONE
        assert launch("add", stream, address, 1) == 0
        call("cuStreamSynchronize", stream)
    assert read(address) == [3]


@scenario("hip")
def an_invalidated_stream_is_revived_only_by_an_empty_capture():
    stream = invalidated(address := zeros())
    assert state(stream) == INVALID
    assert launch("add", stream, address, 1) == INVALIDATED
    assert status_of("cuStreamSynchronize", stream) == UNSUPPORTED
    assert launch("add", begin(stream), address, 1) == 1
    end(stream)
    assert launch("add", stream, address, 1) == 0
    assert read(address) == [1]


@scenario("hip")
def an_unjoined_stream_must_be_invalidated_before_it_is_revived():
    stream, branch = unjoined(zeros())
    assert [state(stream), state(branch)] == [ACTIVE, ACTIVE]
    assert status_of("cuStreamBeginCapture_v2", stream, RELAXED) == ILLEGAL_STATE
    assert status_of("cuStreamQuery", stream) == UNSUPPORTED
    end(begin(stream))
    assert [state(stream), state(branch)] == [NONE, NONE]


@violation("ended twice", "hip")
def second_end():
    status_of_end(invalidated(zeros()))


@violation("destroyed while it was being captured")
def early_graph_destroy():
    call("cuGraphDestroy", info(begin())[2])


def attach(stream, destructor, flags=MOVE):
    user_object = create("cuUserObjectCreate", 0, driver.callback(destructor), 1, 1)
    call("cuGraphRetainUserObject", info(stream)[2], user_object, 1, flags)
    return user_object


def survives():
    time.sleep(0.05)
    return driver.statistic("user_objects") == 1


def wait_for_destructors():
    driver.wait_until(lambda: driver.statistic("user_objects") == 0)


@on_both
def a_user_object_outlives_its_graphs_and_their_replays():
    threads = []
    attach(stream := begin(), lambda: threads.append(threading.get_ident()))
    executable = instantiate(end(stream))
    assert survives()
    release = driver.block(stream)
    call("cuGraphLaunch", executable, stream)
    call("cuGraphExecDestroy", executable)
    assert survives()
    release()
    if IS_HIP:
        driver.wait_until(lambda: status_of("cuStreamQuery", stream) == 0)
        assert survives()
        call("cuStreamSynchronize", stream)
    wait_for_destructors()
    assert len(threads) == 1
    assert threading.get_ident() not in threads


@on_both
def a_reference_that_is_not_moved_stays_with_the_caller():
    assert status_of("cuUserObjectCreate", out(), 0, driver.callback(int), 1, 0) == 1
    user_object = attach(stream := begin(), int, flags=0)
    call("cuUserObjectRetain", user_object, 2)
    call("cuGraphDestroy", end(stream))
    call("cuUserObjectRelease", user_object, 2)
    assert survives()
    call("cuUserObjectRelease", user_object, 1)
    wait_for_destructors()


@on_both
def only_hip_leaks_a_failed_captures_user_objects():
    attach(stream := begin(), int)
    status_of("cuStreamQuery", stream)
    assert status_of_end(stream) == INVALIDATED
    if IS_HIP:
        assert survives()
    else:
        wait_for_destructors()


@violation("a user object's destructor called the driver")
def call_in_destructor():
    attach(stream := begin(), lambda: call("cuStreamQuery", stream))
    call("cuGraphDestroy", end(stream))
    wait_for_destructors()
