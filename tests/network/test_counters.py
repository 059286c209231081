"""A closed counter stays charged to the job, so counters are reused, and only idle ones."""

import numpy as np
import pytest
from harness import cxi_model
from harness.configurations import IDLE_NIC
from harness.exchange import KINDS, Exchange, wait_until
from harness.launch import run_function

import mpistream as ms

pytestmark = pytest.mark.rows(IDLE_NIC)

# 56 CPUs with def_tles=16 and def_cts=16, and two ranks on the NIC.
FRONTIER = {"CXI_MODEL_TLES": "896", "CXI_MODEL_COUNTERS": "896"}


def cycle(cycles, count):
    nic, comm, queue = cxi_model.Controls(), ms.Comm(transport="ofi"), ms.Queue()
    sent, received = np.zeros((2, count, 1), np.int64)
    for number in range(1, cycles + 1):
        requests = [comm.send_init(buffer, 1 - comm.rank) for buffer in sent]
        requests += [comm.recv_init(buffer, 1 - comm.rank) for buffer in received]
        ms.match(*requests)
        sent[...] = number
        queue.enqueue(*requests)
        queue.synchronize()
        assert (received == number).all()
        for request in requests:
            request.free()
    assert nic["counters_peak"] == 2 * count + 1
    assert nic["flushes"] == 0


@pytest.mark.parametrize(
    ("cycles", "count"), [(100, 26), pytest.param(100_000, 3, marks=pytest.mark.thorough)]
)
def test_many_matches_fit_a_frontier_like_share(cxi_model_build, cycles, count):
    environment = cxi_model.ENVIRONMENT | FRONTIER
    run_function(cycle, cycles, count, ranks=2, environment=environment, timeout=900).output()


@pytest.mark.parametrize("version", cxi_model.VERSIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_reused_counter_releases_nothing_early(ctx, nic, kind, version):
    comm = nic.comm(CXI_MODEL_VERSION=version, CXI_MODEL_COUNTER_US=2000, CXI_MODEL_COUNTERS=20)
    for _ in range(6):
        exchange = Exchange(comm, kind)
        with ms.Queue() as queue:
            go = nic.gate(queue)
            written = nic["bytes_written"]
            exchange.enqueue(queue, 2)
            wait_until(lambda: nic["slots"] > 0)
            ctx.barrier()
            assert nic["bytes_written"] == written
            go()
            queue.synchronize()
        assert (exchange.steps, exchange.wrong) == (2, 0)
        exchange.free()


def test_failed_matches_use_none_up(ctx, nic):
    comm = nic.comm(CXI_MODEL_COUNTERS=8)
    for _ in range(30):
        request = comm.recv_init(np.zeros(1), 0) if ctx.rank else comm.send_init(np.zeros(2), 1)
        with request, pytest.raises(ms.MatchError):
            ms.match(request)
    Exchange(comm, "standard").run(nic.queue(), 3)


def test_abandoned_matches_use_none_up(ctx, nic):
    comm = nic.comm(CXI_MODEL_COUNTERS=8)
    for tag in range(1, 31):
        with comm.recv_init(np.zeros(1), 1 - ctx.rank, tag) as request:
            assert not ms.imatch(request).test()
    Exchange(comm, "standard").run(nic.queue(), 3)


@pytest.mark.parametrize("ready", [False, True], ids=["standard", "ready"])
def test_a_receive_whose_message_never_comes_uses_none_up(ctx, nic, ready):
    comm, buffer = nic.comm(CXI_MODEL_COUNTERS=16, CXI_MODEL_TLES=8 + 16), np.zeros(1)
    flushes = nic["flushes"]
    for _ in range(30):
        request = comm.recv_init(buffer, 0) if ctx.rank else comm.send_init(buffer, 1, ready=ready)
        with request, ms.Queue() as queue:
            ms.match(request)
            if ctx.rank == 1:
                queue.enqueue_start(request)
                queue.synchronize()
            ctx.barrier()
    assert nic["flushes"] == flushes
    Exchange(comm, "standard").run(nic.queue(), 3)


@pytest.mark.ranks(1)
def test_a_counter_with_work_on_it_is_not_reused(ctx, nic):
    comm = nic.comm()
    abandoned, queue = Exchange(comm, "ready"), nic.queue()
    go = nic.gate(queue)
    abandoned.enqueue(queue, 3)
    wait_until(lambda: nic["slots"] >= 6)
    queue.abort()
    go()
    queue.free()
    abandoned.free()
    written = nic["bytes_written"]
    Exchange(comm, "ready", length=1).run(nic.queue(), 10)
    assert nic["bytes_written"] - written == 10 * 8


def test_a_counter_that_had_an_error_starts_afresh(ctx, nic):
    comm = nic.comm(CXI_MODEL_COUNTER_US=2000)
    exchange, queue = Exchange(comm, "standard"), nic.queue()
    nic.fail("write", 1)
    exchange.enqueue(queue)
    with pytest.raises((ms.TransportError, ms.PeerError)):
        queue.synchronize()
    queue.free()
    exchange.free()
    ctx.barrier()
    Exchange(comm, "standard").run(nic.queue(), 20)
