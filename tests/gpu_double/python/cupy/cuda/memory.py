import collections
import contextlib
import sys
import threading

from cupy import _driver
from cupy.cuda.device import Device
from cupy.cuda.stream import get_current_stream

_BLOCK, _SLAB = 512, 1 << 20


class BaseMemory:
    ptr = 0

    def __del__(self, is_finalizing=sys.is_finalizing):
        if self.ptr and not is_finalizing():
            self._free()

    def _free(self):
        with Device(self.device_id):
            _driver.call("cuMemFree_v2", self.ptr)

    def _allocate(self, name, size, *arguments):
        self.size, self.device_id = size, _driver.get_device()
        self.ptr = _driver.create(name, size, *arguments) if size else 0


class Memory(BaseMemory):
    def __init__(self, size):
        self._allocate("cuMemAlloc_v2", size)


class ManagedMemory(BaseMemory):
    def __init__(self, size):
        self._allocate("cuMemAllocManaged", size, 1)


class MemoryAsync(BaseMemory):
    def __init__(self, size, stream):
        self._stream = stream
        self._allocate("cuMemAllocAsync", size, stream.ptr)

    def _free(self):
        _driver.call("cuMemFreeAsync", self.ptr, self._stream.ptr)


class UnownedMemory(BaseMemory):
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self._owner = ptr, size, owner
        self.device_id = _driver.get_device() if device_id < 0 else device_id

    def _free(self):
        pass


class PooledMemory(BaseMemory):
    def __init__(self, slab, ptr, size, free_list):
        self._slab, self._free_list = slab, free_list
        self.ptr, self.size, self.device_id = ptr, size, slab.device_id

    def _free(self):
        self._free_list.append((self._slab, self.ptr))


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __int__(self):
        return self.ptr

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    @property
    def device(self):
        return Device(self.device_id)


def _malloc(size):
    return MemoryPointer(Memory(size), 0)


def malloc_managed(size):
    return MemoryPointer(ManagedMemory(size), 0)


def malloc_async(size):
    return MemoryPointer(MemoryAsync(size, get_current_stream()), 0)


class MemoryPool:
    """Cuts blocks from slabs, so most arrays lie at an offset in their allocation."""

    def __init__(self, allocator=None):
        self._allocator = allocator or _malloc
        self._lock = threading.RLock()
        self.free_all_blocks()

    def malloc(self, size):
        if size == 0:
            return _malloc(0)
        size = -(-size // _BLOCK) * _BLOCK
        arena = _driver.get_device(), get_current_stream().ptr
        with self._lock:
            free_list = self._free_lists[arena, size]
            slab, ptr = free_list.pop() if free_list else self._cut(arena, size)
        return MemoryPointer(PooledMemory(slab, ptr, size, free_list), 0)

    def _cut(self, arena, size):
        if size > _SLAB // 2:
            slab = self._allocator(size).mem
            return slab, slab.ptr
        slab, used = self._open_slabs.get(arena, (None, _SLAB))
        if used + size > _SLAB:
            slab, used = self._allocator(_SLAB).mem, 0
        self._open_slabs[arena] = slab, used + size
        return slab, slab.ptr + used

    def free_all_blocks(self):
        self._free_lists, self._open_slabs = collections.defaultdict(list), {}


default_pool = MemoryPool()
_allocator = default_pool.malloc
_override = threading.local()


def set_allocator(allocator=None):
    global _allocator
    _allocator = allocator or _malloc


def get_allocator():
    return getattr(_override, "allocator", None) or _allocator


def alloc(size):
    return get_allocator()(size)


@contextlib.contextmanager
def using_allocator(allocator=None):
    outer = getattr(_override, "allocator", None)
    _override.allocator = allocator or _malloc
    try:
        yield
    finally:
        _override.allocator = outer
