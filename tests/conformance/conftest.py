import os
import threading

import mpi4py
import pytest
from harness.pool import ADDRESS_VARIABLE, CASE_SECONDS

# Cases import mpi4py's constants, and the pytest that only collects them must not become a rank.
mpi4py.rc.initialize = ADDRESS_VARIABLE in os.environ


@pytest.fixture
def hold(ctx):
    """`release = hold(queue)` keeps a host queue inside a kernel until `release()` is called."""
    gates = []

    def enqueue(queue):
        entered, gate = threading.Event(), threading.Event()
        gates.append(gate)
        queue.enqueue_kernel(lambda: (entered.set(), gate.wait(2 * CASE_SECONDS)))
        assert entered.wait(10)
        return gate.set

    yield enqueue
    for gate in gates:
        gate.set()
