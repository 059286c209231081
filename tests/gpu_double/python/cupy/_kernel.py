import ctypes

import numpy as np

from cupy import _driver, cuda
from cupy._array import ndarray


class CompileException(Exception):
    pass


def _compile(code, options):
    if _driver.is_hip:
        library, prefix, product = _driver.library, "hiprtc", "Code"
    else:
        library, prefix, product = ctypes.CDLL("libnvrtc.so.13"), "nvrtc", "CUBIN"
        options = (*options, "-arch=sm_90")
    program = ctypes.c_void_p()

    def call(name, *arguments):
        return getattr(library, prefix + name)(*arguments)

    def fetch(what):
        size = ctypes.c_size_t()
        call(f"Get{what}Size", program, ctypes.byref(size))
        call(f"Get{what}", program, buffer := ctypes.create_string_buffer(size.value))
        return buffer

    call("CreateProgram", ctypes.byref(program), code.encode(), b"kernel.cu", 0, None, None)
    try:
        texts = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        if call("CompileProgram", program, len(options), texts):
            raise CompileException(fetch("ProgramLog").value.decode())
        return fetch(product)
    finally:
        call("DestroyProgram", ctypes.byref(program))


def _parameter(value):
    if isinstance(value, ndarray | cuda.MemoryPointer):
        return np.array(int(getattr(value, "data", value)), np.uint64)
    if np.size(value) != 1:
        raise TypeError(f"Unsupported type {type(value)}")
    return np.array(value)


class RawKernel:
    def __init__(self, code, name, options=(), backend="nvrtc"):
        self.code, self.name, self.options = code, name, tuple(options)
        self._functions = {}

    def compile(self):
        """Also loads the kernel, which waits for the device to be idle."""
        if (device := _driver.get_device()) not in self._functions:
            image = _compile(self.code, self.options)
            _driver.library.gpu_double_wait_until_idle()
            module = _driver.create("cuModuleLoadData", image)
            self._functions[device] = _driver.create(
                "cuModuleGetFunction", module, self.name.encode()
            )

    @property
    def max_threads_per_block(self):
        self.compile()
        return _driver.create("cuFuncGetAttribute", 0, self._functions[_driver.get_device()])

    def __call__(self, grid, block, args, *, shared_mem=0, stream=None):
        self.compile()
        values = [_parameter(each) for each in args]
        pointers = (ctypes.c_void_p * len(values))(*(each.ctypes.data for each in values))
        sizes = map(int, (*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3]))
        function = self._functions[_driver.get_device()]
        stream = stream or cuda.get_current_stream()
        _driver.call("cuLaunchKernel", function, *sizes, shared_mem, stream.ptr, pointers, None)
