"""A record() block on a GPU.

Every replay writes the block's temporaries again, so the graph must own their memory, whichever
thread made them. Each array library has its own way to arrange that.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from mpistream._arrays import adapters, gpu
from mpistream._arrays.gpu_streams import UserStream
from mpistream._base.errors import Error, UsageError
from mpistream._base.native import lib
from mpistream._runtime import lifetime


def is_about_capture(error: Exception) -> bool:
    """Whether a library is refusing a call because its stream is being captured."""
    return not isinstance(error, Error) and "captur" in str(error).lower()


class Capture:
    """Owns what the libraries allocate for one graph. If a library must run the capture itself,
    as torch must, then `launch` replays that library's graph."""

    def __init__(self) -> None:
        self._memory: list[Any] = []
        self._graphs = {library: library.new_graph() for library in adapters.on_gpu()}
        self._memory += [graph for graph in self._graphs.values() if graph is not None]
        self.launch: Callable[[], None] | None = self._memory[0].replay if self._memory else None

    @contextmanager
    def of(self, stream: UserStream) -> Iterator[None]:
        with stream.current(), ExitStack() as stack:
            # The library that begins the capture comes first.
            for library, graph in sorted(self._graphs.items(), key=lambda item: item[1] is None):
                stack.enter_context(
                    library.capturing(stream.place, stream.handle, graph, self._memory)
                )
            gpu.thread.captures += 1
            try:
                yield
            finally:
                gpu.thread.captures -= 1
        for library in set(adapters.on_gpu()) - self._graphs.keys():
            raise UsageError(
                f"{library.name} began to use the GPU inside record(), so the graph does not own "
                "its temporaries; run the block's kernels once before recording them"
            )

    @lifetime.finalizer
    def __del__(self) -> None:
        """Freeing GPU memory synchronizes the device, so it waits until no queue can be blocked."""
        lib.ms_gpu_end_lease_when_quiet(lifetime.lease(self._memory))
