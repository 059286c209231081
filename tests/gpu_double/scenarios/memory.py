"""Kinds of memory, who may touch them, and IPC."""

import ctypes
import subprocess
import sys

from gpu_double.scenarios import driver, on_both, scenario, violation
from gpu_double.scenarios.driver import call, create, launch, out, read, status_of, zeros

UNREACHABLE = "neither its device's memory nor registered"


class Handle(ctypes.Structure):
    _fields_ = [("words", ctypes.c_uint64 * 8)]


def increment(address):
    assert launch("add", 0, address, 1) == 0
    call("cuCtxSynchronize")


def export(pointer):
    call("cuIpcGetMemHandle", ctypes.byref(handle := Handle()), pointer)
    return handle


def start_importer(handle):
    """Returns the process, and the kind of memory that it found."""
    source = f"import {__name__} as m; m.importer({bytes(handle)!r})"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    child = subprocess.Popen([sys.executable, "-c", source], text=True, **pipes)
    kind = child.stdout.readline().strip()
    assert kind
    return child, kind


def importer(data):
    driver.select(0)
    handle = Handle.from_buffer_copy(data)
    increment(address := create("cuIpcOpenMemHandle_v2", handle, 1))
    assert status_of("cuIpcOpenMemHandle_v2", out(), handle, 1) == 208
    print(driver.memory_kind(address), flush=True)
    sys.stdin.read()


@on_both
def new_memory_holds_garbage():
    assert read(create("cuMemAlloc_v2", 8)) == [0xA5A5A5A5A5A5A5A5]


@on_both
def ipc():
    first, second = zeros(), zeros()
    handle = export(second)
    assert status_of("cuIpcOpenMemHandle_v2", out(), handle, 1) == 201
    for memory in (create("cuMemAllocManaged", 8, 1), create("cuMemAllocAsync", 8, 0)):
        assert status_of("cuIpcGetMemHandle", ctypes.byref(Handle()), memory) == 1
    start_importer(handle)[0].communicate()
    assert read(first) + read(second) == [0, 1]


@on_both
def kinds_of_memory():
    word, on_device = driver.registered_page()
    addresses = [zeros() + 4, create("cuMemAllocManaged", 8, 1), create("cuMemAllocAsync", 8, 0)]
    addresses += [on_device, ctypes.addressof(word), id(word)]
    kinds = ["device", "managed", "pool", "registered", "registered", "pageable"]
    assert list(map(driver.memory_kind, addresses)) == kinds


@scenario("hip")
def allocation_flags():
    made = [create("hipExtMallocWithFlags", 8, flags) for flags in (0, 1, 3)]
    assert list(map(driver.memory_kind, made)) == ["device", "fine-grained", "uncached"]
    assert status_of("hipExtMallocWithFlags", out(), 8, 64) == 1
    child, kind = start_importer(export(made[2]))
    child.communicate()
    assert kind == "imported uncached"


@scenario("hip", UNCACHED_MEMORY=0)
def an_older_runtime_has_no_uncached_memory():
    assert [status_of("hipExtMallocWithFlags", out(), 8, flags) for flags in (1, 3)] == [0, 1]


@on_both
def errors():
    word, _ = driver.registered_page()
    assert status_of("cuMemHostRegister_v2", ctypes.addressof(word) + 8, 8, 3) == 712
    if driver.IS_HIP:
        assert [status_of("hipGetLastError") for _ in range(2)] == [712, 0]
    else:
        call("cuCtxSetCurrent", 0)
        assert status_of("cuMemAlloc_v2", out(), 8) == 201
    driver.library().gpu_double_inject_error(700)
    assert status_of("cuStreamSynchronize", 0) == 700


@violation("the host touched device memory")
def host_touch():
    address = zeros()
    if not driver.statistic("is_memory_protected"):
        sys.exit("unprotected")
    ctypes.string_at(address, 8)


@violation(UNREACHABLE)
def unregistered():
    increment(ctypes.addressof(_word := ctypes.c_uint64()))


@violation(UNREACHABLE)
def host_address():
    word, _ = driver.registered_page()
    increment(ctypes.addressof(word))


@violation(UNREACHABLE)
def other_device():
    driver.select(1)
    address = zeros()
    driver.select(0)
    increment(address)


@violation("unmapped while it was registered")
def early_unmap():
    address = ctypes.addressof(driver.registered_page()[0])
    call("cuMemHostUnregister", address)


@violation("freed while another process has it open")
def early_free():
    driver.kept.append(start_importer(export(address := zeros())))
    call("cuMemFree_v2", address)
