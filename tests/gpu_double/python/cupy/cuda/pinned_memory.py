"""Page-locked host memory."""

import ctypes
import mmap

from cupy import _driver

_blocks = []  # like CuPy's pool, it never gives them back


def alloc_pinned_memory(size):
    _driver.get_device()
    block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(block)))
    pages = ctypes.c_size_t(-(-size // mmap.PAGESIZE) * mmap.PAGESIZE)
    register = "hipHostRegister" if _driver.is_hip else "cuMemHostRegister_v2"
    _driver.check(getattr(_driver.library, register)(address, pages, 1))
    _blocks.append(block)
    return block
