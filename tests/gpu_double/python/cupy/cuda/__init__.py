# ruff: noqa: F401
from cupy.cuda import runtime
from cupy.cuda.device import Device
from cupy.cuda.memory import (
    Memory,
    MemoryPointer,
    MemoryPool,
    UnownedMemory,
    alloc,
    get_allocator,
    malloc_async,
    malloc_managed,
    set_allocator,
    using_allocator,
)
from cupy.cuda.pinned_memory import alloc_pinned_memory
from cupy.cuda.stream import Event, ExternalStream, Graph, Stream, get_current_stream
