import contextlib
import threading

import pytest
from harness import cxi_model
from harness.exchange import wait_until

import mpistream as ms
from mpistream._runtime import lifetime

LEVELS = ("slots", "requests", "counters", "mrs", "endpoints", "domains")


class Nic(cxi_model.Controls):
    """The model, and what a case has opened on it."""

    def __init__(self, ctx, monkeypatch, stack):
        super().__init__()
        self._ctx, self._monkeypatch, self._stack = ctx, monkeypatch, stack

    def set(self, **settings):
        for name, value in settings.items():
            self._monkeypatch.setenv(name, str(value))

    def comm(self, transport="ofi", **settings):
        self.set(**settings)
        # With "auto", two ranks use a network only if they are on different nodes.
        return self._stack.enter_context(
            ms.Comm(self._ctx.mpi, transport=transport, ranks_per_node=1)
        )

    def queue(self):
        return self._stack.enter_context(ms.Queue())

    def gate(self, queue):
        """Stops the queue here, until the result is called."""
        gate = threading.Event()
        queue.enqueue_kernel(gate.wait, 20)
        self._stack.callback(gate.set)
        return gate.set

    def close(self):
        """Collective. Frees it all, and checks that the NIC has everything back."""
        self.release()
        self.fail("any", 0)
        self._stack.close()
        self._ctx.barrier()

        def is_closed():
            lifetime.close_contexts()  # Comm.free is local, so the last of it comes later
            return self["domains"] == 0

        wait_until(is_closed)
        assert {name: self[name] for name in LEVELS} == dict.fromkeys(LEVELS, 0)
        all_have_closed = self._ctx.mpi.Ibarrier()  # a rank with no NIC must still do its part
        wait_until(lambda: is_closed() and all_have_closed.Test())


@pytest.fixture
def nic(ctx, monkeypatch):
    if ctx is None:  # the ranks have the real one
        yield None
        return
    monkeypatch.setenv("CXI_MODEL_FLUSH_MS", "1")
    monkeypatch.delenv("MPI_LOCALNRANKS")  # the pool's idle ranks take no share
    nic = Nic(ctx, monkeypatch, contextlib.ExitStack())
    nic.reset_peaks()
    yield nic
    nic.close()
