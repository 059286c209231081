"""The order of work, and what waits behind a blocked stream."""

import ctypes
import threading
import time

from gpu_double.scenarios import driver, on_both, scenario, violation
from gpu_double.scenarios.driver import NOT_READY, block, call, new_stream, record, status_of

PER_THREAD = 2


@scenario("cuda", "hip", HARDWARE_QUEUES=1)
def shared_queue():
    release = block(stream := new_stream())
    event = record(new_stream())
    time.sleep(0.02)
    assert status_of("cuEventQuery", event) == NOT_READY
    release()
    call("cuEventSynchronize", event)
    call("cuStreamQuery", stream)


@on_both
def waits_for_release():
    def fill_queue():
        for _ in range(1024):
            record(stream)

    for action in (
        lambda: driver.create("cuModuleLoadData", driver.build()),
        lambda: call("cuStreamSynchronize", 0),
        fill_queue,
    ):
        release = block(stream := new_stream(is_blocking=True))
        word = driver.kept[-1]
        threading.Timer(0.15, release).start()
        action()
        assert word.value == 1
        call("cuStreamSynchronize", stream)


@on_both
def each_thread_has_its_own_default_stream():
    release = block(PER_THREAD)
    assert status_of("cuStreamQuery", PER_THREAD) == NOT_READY
    driver.on_another_thread(call, "cuStreamQuery", PER_THREAD)
    release()


@violation("a free behind a blocked stream")
def blocked_free():
    address = driver.zeros()
    block(new_stream())
    call("cuMemFree_v2", address)


@violation("a host unregister behind a blocked stream")
def blocked_unregister():
    block(new_stream())
    call("cuMemHostUnregister", ctypes.addressof(driver.kept[-1]))


@violation("an IPC close behind a blocked stream")
def blocked_close():
    block(new_stream())
    call("cuIpcCloseMemHandle", 0)


@violation("a module load behind a blocked stream")
def blocked_load():
    block(new_stream())
    driver.create("cuModuleLoadData", driver.build())


@violation("a host function called the driver")
def call_in_host_function():
    stream = new_stream()
    call("cuLaunchHostFunc", stream, driver.callback(lambda: call("cuStreamQuery", stream)), 0)
    call("cuStreamSynchronize", stream)
