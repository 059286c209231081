"""Calls into the face of the double that VENDOR names, by CUDA's names."""

import ctypes
import functools
import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor

IS_HIP = os.environ.get("VENDOR") == "hip"
NOT_READY = 600
_HIP_NAMES = {
    "cuCtxSynchronize": "hipDeviceSynchronize",
    "cuEventCreate": "hipEventCreateWithFlags",
    "cuLaunchKernel": "hipModuleLaunchKernel",
    "cuMemAlloc_v2": "hipMalloc",
    "cuMemAllocAsync": "hipMallocAsync",
    "cuMemAllocManaged": "hipMallocManaged",
    "cuMemFree_v2": "hipFree",
    "cuMemHostGetDevicePointer_v2": "hipHostGetDevicePointer",
    "cuMemHostRegister_v2": "hipHostRegister",
    "cuMemHostUnregister": "hipHostUnregister",
    "cuStreamCreate": "hipStreamCreateWithFlags",
    "cuStreamGetCaptureInfo_v2": "hipStreamGetCaptureInfo_v2",
}
_SOURCE = """
using u64 = unsigned long long;
extern "C" __global__ void spin(volatile u64* flag) {
  while (!__syncthreads_or(threadIdx.x == 0 && *flag)) {}
}
extern "C" __global__ void add(u64* word, u64 value) { *word += value; }
extern "C" __global__ void diverge() { if (threadIdx.x == 0) __syncthreads(); }
extern "C" __global__ void __launch_bounds__(4) mirror(u64* out) {
  __shared__ int values[4];
  values[threadIdx.x] = blockIdx.x * 4 + threadIdx.x;
  __syncthreads();
  out[blockIdx.x * 4 + threadIdx.x] = values[3 - threadIdx.x];
}
extern "C" __global__ void vote(u64* out) {
  const int any = __syncthreads_or(threadIdx.x < blockIdx.x);
  out[blockIdx.x * 2 + threadIdx.x] = any + 2 * __syncthreads_and(threadIdx.x < blockIdx.x);
}
extern "C" __global__ void atomics(u64* word, u64* out) {
  __hip_atomic_store(word, 5, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
  out[0] = __hip_atomic_fetch_add(word, 2, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT);
  out[1] = __hip_atomic_exchange(word, 9, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
  out[2] = __hip_atomic_load(word, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM);
  out[3] = __umul64hi(out[2] << 60, 48);
}
"""
Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
kept = []  # what the driver may still use


@functools.cache
def library():
    found = ctypes.CDLL("libamdhip64.so" if IS_HIP else "libcuda.so.1")
    found.gpu_double_statistic.restype = ctypes.c_int64
    found.gpu_double_memory_kind.restype = ctypes.c_char_p
    return found


def statistic(name):
    return library().gpu_double_statistic(name.encode())


def memory_kind(address):
    return library().gpu_double_memory_kind(ctypes.c_void_p(address)).decode()


def status_of(name, *arguments):
    """Whole numbers travel as 64 bits."""
    if IS_HIP and name.startswith("cu"):
        name = _HIP_NAMES.get(name, "hip" + name.removeprefix("cu").removesuffix("_v2"))
    wide = (ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
    return getattr(library(), name)(*wide)


def call(name, *arguments):
    status = status_of(name, *arguments)
    assert status == 0, f"{name} gave {status}"


def out():
    return ctypes.byref(ctypes.c_uint64())


def create(name, *arguments):
    """Makes a call whose first parameter receives its result."""
    call(name, ctypes.byref(result := ctypes.c_uint64()), *arguments)
    return result.value


def select(device):
    call("cuInit", 0)
    if IS_HIP:
        call("hipSetDevice", device)
    else:
        call("cuCtxSetCurrent", create("cuDevicePrimaryCtxRetain", device))


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor(1, initializer=select, initargs=(0,)) as thread:
        return thread.submit(function, *arguments).result()


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def new_stream(is_blocking=False):
    return create("cuStreamCreate", int(not is_blocking))


def record(stream):
    call("cuEventRecord", event := create("cuEventCreate", 2), stream)
    return event


def zeros(words=1):
    call("cuMemsetD8Async", address := create("cuMemAlloc_v2", 8 * words), 0, 8 * words, 0)
    call("cuStreamSynchronize", 0)
    return address


def read(address, words=1):
    call("cuCtxSynchronize")
    call("cuMemcpy", values := (ctypes.c_uint64 * words)(), address, 8 * words)
    return list(values)


def registered_page():
    """Its first word on the host, and that word's address on the device."""
    word = ctypes.c_uint64.from_buffer(mmap.mmap(-1, 4096))
    call("cuMemHostRegister_v2", ctypes.byref(word), 4096, 3)
    return word, create("cuMemHostGetDevicePointer_v2", ctypes.byref(word), 0)


def call_compiler(name, *arguments):
    if IS_HIP:
        return getattr(ctypes.CDLL("libhiprtc.so.7"), "hiprtc" + name.replace("CUBIN", "Code"))(
            *arguments
        )
    return getattr(ctypes.CDLL("libnvrtc.so.13"), "nvrtc" + name)(*arguments)


def build(source=_SOURCE, chip=None if IS_HIP else "sm_90"):
    """The module's image, or None if the source does not compile."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = [f"--gpu-architecture={chip}".encode()] if chip else []
    call_compiler("CreateProgram", ctypes.byref(program), source.encode(), b"a.cu", 0, None, None)
    if call_compiler("CompileProgram", program, len(options), (ctypes.c_char_p * 1)(*options)):
        return None
    call_compiler("GetCUBINSize", program, ctypes.byref(size))
    call_compiler("GetCUBIN", program, image := ctypes.create_string_buffer(size.value))
    return image


@functools.cache
def module():
    return create("cuModuleLoadData", build())


def launch(name, stream, *words, blocks=1, threads=1):
    """Returns the status."""
    function = create("cuModuleGetFunction", module(), name.encode())
    values = [ctypes.c_uint64(word) for word in words]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    sizes = (blocks, 1, 1, threads, 1, 1)
    return status_of("cuLaunchKernel", function, *sizes, 0, stream, pointers, None)


def block(stream):
    """Holds the stream in a kernel, and returns what releases it."""
    word, flag = registered_page()
    kept.append(word)
    assert launch("spin", stream, flag, blocks=2, threads=2) == 0
    return lambda: setattr(word, "value", 1)


def callback(function):
    kept.append(wrapped := Callback(lambda _: function()))
    return wrapped
