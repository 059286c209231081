"""Trigger slots and counters are scarce. The model aborts a job that overruns them."""

import re
import resource

import numpy as np
import pytest
from harness import cxi_model
from harness.configurations import IDLE_NIC
from harness.exchange import KINDS, Exchange, wait_until
from harness.launch import run_function

import mpistream as ms

pytestmark = pytest.mark.rows(IDLE_NIC)

KEPT_BACK = 8  # by the provider, of the job's reservation
SHORTAGES = [
    ({"CXI_MODEL_TLES": KEPT_BACK + 2}, "trigger slots.*--network=def_tles"),
    ({"CXI_MODEL_TLES": KEPT_BACK - 1}, "trigger slots.*--network=def_tles"),
    ({"CXI_MODEL_COUNTERS": 1}, "counters.*--network=.*def_cts"),
]
each_shortage = pytest.mark.parametrize(
    ("settings", "remedy"), SHORTAGES, ids=["slots", "negative-depth", "counters"]
)


def one_way(comm, buffer):
    return comm.recv_init(buffer, 0) if comm.rank else comm.send_init(buffer, 1)


@each_shortage
def test_ofi_names_the_slurm_option_on_every_rank(ctx, nic, settings, remedy):
    with pytest.raises(ms.TransportError, match=remedy):
        ms.match(one_way(nic.comm(**settings), np.zeros(4)))


@each_shortage
def test_auto_takes_the_proxy_and_says_why(ctx, nic, settings, remedy):
    exchange = Exchange(nic.comm("auto", **settings), "standard")
    exchange.run(nic.queue(), 3)
    for request in exchange.requests:
        assert request.transport == "proxy"
        assert re.search(remedy, request.explain())


def test_auto_uses_the_card_until_it_is_full(ctx, nic):
    exchange = Exchange(nic.comm("auto", CXI_MODEL_TLES=KEPT_BACK + 16), "standard", count=4)
    exchange.run(nic.queue(), 20)
    assert [request.transport for request in exchange.requests] == 4 * ["ofi"] + 4 * ["proxy"]


def test_a_refused_match_succeeds_once_a_request_is_freed(ctx, nic):
    comm = nic.comm(CXI_MODEL_TLES=KEPT_BACK + 8)
    first = Exchange(comm, "standard")
    with pytest.raises(ms.TransportError, match="def_tles"):
        ms.match(one_way(comm, np.zeros(4)))
    first.free()
    ctx.barrier()
    Exchange(comm, "standard").run(nic.queue(), 5)


@pytest.mark.ranks(1)
def test_ready_receives_give_back_the_slot_that_they_match_with(ctx, nic):
    comm, buffers = nic.comm(CXI_MODEL_TLES=KEPT_BACK + 16), np.zeros((2, 4, 1))
    requests = [comm.recv_init(buffer, 0) for buffer in buffers[0]]
    requests += [comm.send_init(buffer, 0, ready=True) for buffer in buffers[1]]
    ms.match(*requests)
    Exchange(comm, "standard").run(nic.queue(), 2)  # takes the 4 that are left


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [7, 16])
def test_ranks_on_one_nic_share_its_slots(ctx, nic, kind, share):
    comm = nic.comm(CXI_MODEL_TLES=KEPT_BACK + 2 * share)
    Exchange(comm, kind).run(nic.queue(), 100)
    assert 0 < nic["slots_peak"] <= share


@pytest.mark.ranks(4)
@pytest.mark.parametrize(("nics", "share"), [(1, 25), (2, 50), (4, 100)])
def test_a_ranks_share_depends_on_who_else_has_its_nic(ctx, nic, nics, share):
    comm = nic.comm(CXI_MODEL_TLES=KEPT_BACK + 100, CXI_MODEL_NICS=nics)
    assert f" {share} trigger slots" in comm._open_context().fabric


def test_ranks_outside_the_communicator_keep_their_share(ctx, nic):
    comm = nic.comm(CXI_MODEL_TLES=KEPT_BACK + 100, SLURM_STEP_TASKS_PER_NODE="4(x2),3")
    assert " 25 trigger slots" in comm._open_context().fabric


@pytest.mark.ranks(1)
@pytest.mark.parametrize("traffic_class", ["", "low_latency"], ids=["same", "low_latency"])
def test_two_communicators_draw_on_one_budget(ctx, nic, traffic_class):
    first = Exchange(nic.comm(CXI_MODEL_TLES=KEPT_BACK + 4), "standard")
    with pytest.raises(ms.TransportError, match="def_tles"):
        Exchange(nic.comm(MPISTREAM_TRAFFIC_CLASS=traffic_class), "standard")
    first.run(nic.queue(), 3)


def test_a_rank_keeps_its_nic_in_a_smaller_communicator(ctx, nic):
    """On another NIC it would take slots that are already dealt out."""
    nic.comm(CXI_MODEL_NICS=2)
    with ms.Comm(ctx.mpi.Split(ctx.rank), transport="ofi"):
        chosen = nic["nic"]
    assert chosen == ctx.rank


def endure(steps, budget):
    """One rank is its own 26 neighbours, which spares the model a socket hop for each message."""
    nic, queue = cxi_model.Controls(), ms.Queue()
    exchange = Exchange(ms.Comm(transport="ofi"), "ready", count=26, length=1)
    with queue.record() as graph:
        exchange.enqueue(queue)
    queue.enqueue_graph(graph, steps)
    wait_until(lambda: exchange.steps >= 1000, 60)
    early = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    queue.synchronize()
    assert (exchange.steps, exchange.wrong) == (steps, 0)
    assert nic["queued_writes"] == 26 * steps
    assert nic["slots_peak"] <= budget
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - early < 4096  # KiB


@pytest.mark.parametrize("steps", [15_000, pytest.param(100_000, marks=pytest.mark.thorough)])
def test_many_steps_of_26_neighbours_on_a_tiny_budget(cxi_model_build, steps):
    budget = 90  # one step takes 78
    settings = {"CXI_MODEL_TLES": str(KEPT_BACK + budget), "CXI_MODEL_BATCH": "1"}
    environment = cxi_model.ENVIRONMENT | settings
    run_function(endure, steps, budget, environment=environment, timeout=400).output()


def test_a_loop_that_stops_early_leaves_nothing_armed(ctx, nic):
    comm, queue, count = nic.comm(), nic.queue(), np.zeros(1, np.int64)
    exchange, total = Exchange(comm, "standard"), np.zeros(1, np.int64)
    ms.match(verdict := comm.allreduce_init(count, total, "max"))
    with queue.record() as graph:
        queue.enqueue_kernel(np.add, count, 32, count)
        queue.enqueue(verdict)
    queue.enqueue_graph(graph, 10**9, until=total.view(np.uint8)[1:2])
    queue.synchronize()
    assert total[0] == 256
    wait_until(lambda: nic["slots"] == 0)
    exchange.run(queue, 3)
    queue.enqueue(verdict)
    queue.synchronize()


def test_parts_are_grouped_to_fit_the_slots(ctx, nic):
    from harness import host_parts

    comm, queue = nic.comm(CXI_MODEL_TLES=KEPT_BACK + 64), nic.queue()
    array, stamp = np.zeros(1000, np.int64), np.array([5])
    request = (comm.precv_init if comm.rank else comm.psend_init)(array, 100, 1 - comm.rank)
    ms.match(request)
    assert request.transport == "ofi"
    assert 1 < len(request.explain().splitlines()) <= 8
    with queue.record() as graph:
        queue.enqueue_start(request)
        if comm.rank == 0:
            queue.enqueue_kernel(host_parts.produce, request.handle, array, 100, stamp)
        queue.enqueue_wait(request)
    queue.enqueue_graph(graph, 30)
    queue.synchronize()
    assert np.array_equal(array, np.arange(1000) + 5)
