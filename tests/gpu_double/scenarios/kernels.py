"""The device language, the compilers and architectures."""

import ctypes

from gpu_double.scenarios import driver, on_both, scenario, violation
from gpu_double.scenarios.driver import IS_HIP, build, call, launch, out, read, status_of, zeros


@on_both
def shared_memory():
    launch("mirror", 0, result := zeros(28), blocks=7, threads=4)
    assert read(result, 28) == [index ^ 3 for index in range(28)]


@on_both
def votes():
    launch("vote", 0, result := zeros(6), blocks=3, threads=2)
    assert read(result, 6) == [0, 0, 1, 1, 3, 3]


@on_both
def scoped_atomics():
    launch("atomics", 0, zeros(), result := zeros(4))
    assert read(result, 4) == [5, 7, 9, 27]


@on_both
def an_atomic_takes_only_the_orders_that_suit_it():
    source = 'extern "C" __global__ void f(int* p) { p[1] = __hip_atomic_load(p, __ATOMIC_%s, 5); }'
    assert build(source % "ACQUIRE")
    assert not build(source % "RELEASE")


@on_both
def every_compilation_is_counted():
    for count in (1, 2):
        build()
        assert driver.statistic("compilations") == count


def compiler_version():
    major, minor = ctypes.c_int(), ctypes.c_int()
    assert driver.call_compiler("Version", ctypes.byref(major), ctypes.byref(minor)) == 0
    return major.value, minor.value


def architecture():
    if not IS_HIP:
        return "sm_" + "".join(str(driver.create("cuDeviceGetAttribute", n, 0)) for n in (75, 76))
    names = set()
    for suffix, size, offset in (("R0600", 1472, 1160), ("", 792, 396)):
        properties = ctypes.create_string_buffer(b"?" * 2000)
        call("hipGetDeviceProperties" + suffix, properties, 0)
        assert properties.raw.index(b"?") == size
        names.add(ctypes.string_at(ctypes.byref(properties, offset)).decode())
    (name,) = names
    return name


@on_both
def the_usual_machine():
    assert architecture() == ("gfx90a:sramecc+:xnack-" if IS_HIP else "sm_90")
    assert compiler_version() == ((9, 0) if IS_HIP else (13, 0))


@scenario("cuda", ARCHITECTURE="sm_100", COMPILER_VERSION="12.8")
@scenario("hip", ARCHITECTURE="gfx942", COMPILER_VERSION="12.8")
def another_machine():
    ours, usual = ("gfx942", "gfx90a") if IS_HIP else ("sm_100", "sm_90")
    assert (architecture(), compiler_version()) == (ours, (12, 8))
    assert status_of("cuModuleLoadData", out(), build(chip=usual)) == 209
    call("cuModuleLoadData", out(), build(chip=ours))
    if IS_HIP:
        call("cuModuleLoadData", out(), build(chip=None))


@violation("misaligned access")
def misaligned():
    launch("add", 0, zeros(2) + 4, 1)
    call("cuCtxSynchronize")


@violation("misaligned access")
def misaligned_atomic():
    launch("atomics", 0, zeros(2) + 4, zeros(4))
    call("cuCtxSynchronize")


@violation("neither its device's memory nor registered")
def unreachable_atomic():
    launch("atomics", 0, ctypes.addressof(_word := ctypes.c_uint64()), zeros(4))
    call("cuCtxSynchronize")


@violation("diverged at a barrier")
def divergent():
    launch("diverge", 0, threads=2)
    call("cuCtxSynchronize")
