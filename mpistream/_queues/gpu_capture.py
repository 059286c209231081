"""A record() block on a GPU.

Every replay writes the block's temporaries again, so the graph must own their memory, whichever
thread made them. Each array library has its own way to arrange that.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, ClassVar

from mpistream._arrays.gpu_streams import UserStream, capture_id, torch_on_gpu
from mpistream._base.errors import Error, UsageError
from mpistream._base.native import lib
from mpistream._runtime import gpu, lifetime


def is_about_capture(error: Exception) -> bool:
    """Whether a library is refusing a call because its stream is being captured."""
    return not isinstance(error, Error) and "captur" in str(error).lower()


class _CupyRouter:
    """CuPy's allocator on every other thread, for as long as a graph is being recorded."""

    _lock: ClassVar = threading.Lock()
    _pools: ClassVar[dict[int, Any]] = {}  # by their captures' ids
    _usual: ClassVar[Any] = None

    @classmethod
    @contextmanager
    def routing(cls, cupy: Any, capture: int, pool: Any) -> Iterator[None]:
        with cls._lock:
            if not cls._pools:
                cls._usual = cls._exchange(cupy, cls._allocate)
            cls._pools[capture] = pool
        try:
            yield
        finally:
            with cls._lock:
                del cls._pools[capture]
                if not cls._pools:
                    cls._exchange(cupy, cls._usual)

    @classmethod
    def _allocate(cls, size: int) -> Any:
        cuda = sys.modules["cupy"].cuda
        place = gpu.Place(gpu.vendor(), cuda.Device().id)
        pool = cls._pools.get(capture_id(place, cuda.get_current_stream().ptr))
        return cls._usual(size) if pool is None else pool.malloc(size)

    @staticmethod
    def _exchange(cupy: Any, allocator: Any) -> Any:
        """On a new thread, as one that has an allocator of its own cannot reach the global one."""

        def exchange() -> Any:
            before = cupy.cuda.get_allocator()
            cupy.cuda.set_allocator(allocator)
            return before

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(exchange).result()


@contextmanager
def _keeping_numbas_arrays(cuda: Any, kept: list[object]) -> Iterator[None]:
    """Numba has no pool, so the graph keeps each allocation."""
    context = cuda.current_context()
    allocate = context.memalloc

    def allocate_and_keep(size: int) -> Any:
        kept.append(memory := allocate(size))
        return memory

    context.memalloc = allocate_and_keep
    try:
        yield
    finally:
        context.memalloc = allocate


@contextmanager
def _captured_by_torch(graph: Any) -> Iterator[None]:
    graph.capture_begin(capture_error_mode="relaxed")
    try:
        yield
    except BaseException:
        with suppress(RuntimeError):  # the block's own exception says more
            graph.capture_end()
        raise
    graph.capture_end()


class Capture:
    """Owns what the libraries allocate for one graph.

    Torch's allocator and its random numbers are right only in a capture that torch began. So if
    torch is using the GPU, it captures the stream, and `launch` is its replay.
    """

    def __init__(self) -> None:
        self._memory: list[object] = []
        self._torch_graph = torch.cuda.CUDAGraph() if (torch := torch_on_gpu()) else None
        self._memory.append(self._torch_graph)

    @property
    def launch(self) -> Callable[[], None] | None:
        return None if self._torch_graph is None else self._torch_graph.replay

    @contextmanager
    def of(self, stream: UserStream) -> Iterator[None]:
        cupy, numba_cuda = sys.modules.get("cupy"), sys.modules.get("numba.cuda")
        with stream.current(), ExitStack() as stack:
            if self._torch_graph is not None:
                stack.enter_context(_captured_by_torch(self._torch_graph))
            if cupy:
                self._memory.append(pool := cupy.cuda.MemoryPool())
                capture = capture_id(stream.place, stream.handle)
                stack.enter_context(_CupyRouter.routing(cupy, capture, pool))
                stack.enter_context(cupy.cuda.using_allocator(pool.malloc))
            if numba_cuda and numba_cuda.is_available():
                stack.enter_context(_keeping_numbas_arrays(numba_cuda, self._memory))
            gpu.thread.captures += 1
            try:
                yield
            finally:
                gpu.thread.captures -= 1
        for name, is_late in {
            "CuPy": cupy is None and "cupy" in sys.modules,
            "torch": self._torch_graph is None and torch_on_gpu(),
            "Numba": numba_cuda is None and "numba.cuda" in sys.modules,
        }.items():
            if is_late:
                raise UsageError(
                    f"{name} began to use the GPU inside record(), so the graph does not own its "
                    "temporaries; run the block's kernels once before recording them"
                )

    @lifetime.finalizer
    def __del__(self) -> None:
        """Dropping the memory frees it, which must wait until no queue can be blocked."""
        lib.ms_gpu_end_lease_when_quiet(lifetime.lease(self._memory))
