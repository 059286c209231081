"""What a GPU's driver allows the NIC, and the NIC's provider needs of the driver."""

import numpy as np
import pytest
from harness import cxi_model
from harness.configurations import CXI, double_row

import mpistream as ms
from mpistream._tools.cli import main

# As Perlmutter's is for an ordinary user.
AMPERE = double_row("cuda", "ampere", CXI, ARCHITECTURE="sm_80")
UNCACHED = double_row("cuda", "uncached", CXI | {"FI_MR_CACHE_MAX_COUNT": "0"}, IO_MEMORY=1)
SETTING = "PeerMappingOverride"


def pass_numbers(ctx, ready, steps=6):
    """Returns the request. Each step's kernel must find that step's data."""
    buffer, log = ctx.array(np.full(64, -1)), ctx.array(np.zeros(steps + 1, int))
    request = ctx.matched_one_way(buffer, ready=ready)
    back = ctx.array([0])
    reply = ctx.comm.send_init(back, 0) if ctx.rank else ctx.comm.recv_init(back, 1)
    ms.match(reply)
    with ctx.queue.record() as graph:
        if ctx.rank == 0:
            ctx.queue.enqueue_kernel(ctx.kernels.add, buffer, 1)
        ctx.queue.enqueue(request)
        ctx.queue.enqueue_kernel(ctx.kernels.append, log, buffer)
        ctx.queue.enqueue(reply)
    ctx.queue.enqueue_graph(graph, steps)
    ctx.queue.synchronize()
    assert list(ctx.read(log)[1:]) == list(range(steps))
    assert request.transport == "ofi"
    return request


each_mode = pytest.mark.parametrize("ready", [False, True], ids=["standard", "ready"])


@each_mode
@pytest.mark.rows(*AMPERE)
def test_a_gpu_that_orders_no_writes_sees_each_message(ctx, ready):
    assert ("pinned memory" in pass_numbers(ctx, ready).explain()) == (ctx.rank == 1)


@pytest.mark.rows(*AMPERE)
def test_a_thread_rings_for_a_stream_that_may_not(ctx):
    doorbells = cxi_model.Controls()["doorbells"]
    assert SETTING in pass_numbers(ctx, ready=False).explain()
    assert cxi_model.Controls()["doorbells"] == doorbells


@pytest.mark.rows(*AMPERE)
@pytest.mark.parametrize("algorithm", ["ring", "recursive"])
def test_it_rings_for_later_rounds_too(ctx, algorithm):
    values = ctx.array(np.full(30_000, ctx.rank + 1.0))
    request = ctx.comm.allreduce_init(values, values, algorithm=algorithm)
    ms.match(request)
    for _ in range(3):
        ctx.run(request)
    assert set(ctx.read(values)) == {12.0}
    assert request.transport == "ofi"


@pytest.mark.rows(*UNCACHED)
@each_mode
def test_the_arming_thread_can_pin_a_gpus_memory(ctx, ready):
    doorbells = cxi_model.Controls()["doorbells"]
    assert SETTING not in pass_numbers(ctx, ready).explain()
    assert cxi_model.Controls()["doorbells"] > doorbells


@pytest.mark.rows(*AMPERE)
@pytest.mark.whole_world
@pytest.mark.parametrize("options", [[], ["--device", "cuda"]], ids=["plain", "device"])
def test_the_selftest_names_the_drivers_setting(ctx, capsys, options):
    assert main(["selftest", "--steps", "4", "--require-transport", "ofi", *options]) == 0
    assert SETTING in ctx.mpi.bcast(capsys.readouterr().out)
