"""The unchanged ROCm build of CuPy, on both machines."""

import ctypes

import numpy as np
from gpu_double.scenarios import driver, on_both, scenario


@on_both
def cupy_computes_as_numpy_does():
    import cupy

    host = np.arange(600, dtype=np.float32).reshape(20, 30)
    for compute in (
        lambda a: a[::2, 1:].T * 2,
        lambda a: a.sum(axis=1),
        lambda a: a.astype(np.float16),
        lambda a: abs(a * 1j),
    ):
        before = driver.statistic("kernel_launches")
        np.testing.assert_array_equal(compute(cupy.asarray(host)).get(), compute(host), strict=True)
        assert driver.statistic("kernel_launches") > before


@on_both
def cupy_shares_the_drivers_devices_streams_and_memory():
    import cupy

    assert cupy.cuda.runtime.is_hip == driver.IS_HIP
    with cupy.cuda.Device(1), cupy.cuda.Stream(non_blocking=True) as stream:
        assert driver.create("hipGetDevice" if driver.IS_HIP else "cuCtxGetDevice") == 1
        array = cupy.zeros(1, np.uint64)
        assert array.__dlpack_device__() == (10 if driver.IS_HIP else 2, 1)
        (start := cupy.cuda.Event()).record()
        release = driver.block(stream.ptr)
        driver.launch("add", stream.ptr, array.data.ptr, 5)
        (end := cupy.cuda.Event()).record()
        assert not stream.done
        release()
        assert array.get() == 5
        assert cupy.cuda.get_elapsed_time(start, end) > 0
    assert driver.memory_kind(cupy.cuda.alloc_pinned_memory(8).ptr) == "pinned"


@scenario("cuda")
def only_cupy_can_use_hip_on_an_nvidia_machine():
    assert ctypes.CDLL("libamdhip64.so.7").hipInit(0) == 100
