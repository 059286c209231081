"""Errors that the card reports, and queues that give up with work armed."""

import time

import numpy as np
import pytest
from harness import cxi_model
from harness.configurations import IDLE_NIC
from harness.exchange import KINDS, Exchange, wait_until

import mpistream as ms

pytestmark = pytest.mark.rows(IDLE_NIC)


def failure_of(queue):
    try:
        queue.synchronize()
    except ms.Error as error:
        return error
    return None


# A receiver's atomics are its clear-to-send, if it has one, and then its flag.
@pytest.mark.parametrize(
    ("kind", "lost", "nth"),
    [(kind, lost, nth) for kind in KINDS for lost in ("write", "fetch_atomic") for nth in (1, 3)]
    + [(kind, "atomic", nth) for kind in KINDS for nth in (1, 2)]
    + [("standard", "atomic", 5)],
)
def test_a_lost_operation_is_an_error_on_both_ranks(ctx, nic, kind, lost, nth):
    exchange, queue = Exchange(nic.comm(), kind), nic.queue()
    if ctx.rank == 0:
        nic.fail(lost, nth)
    exchange.enqueue(queue, 3)
    failure = failure_of(queue)
    assert isinstance(failure, ms.TransportError if ctx.rank == 0 else ms.Error), exchange.wrong
    assert not isinstance(failure, ms.Timeout)
    assert exchange.wrong == 0, "a kernel ran on stale data"


def test_one_lost_part_of_a_split_write_is_an_error_on_both_ranks(ctx, nic):
    exchange = Exchange(nic.comm(CXI_MODEL_MAX_WRITE=1024), "standard", length=1000)
    queue = nic.queue()
    if ctx.rank == 0:
        nic.fail("write", 4)
    exchange.enqueue(queue)
    assert isinstance(failure_of(queue), ms.TransportError | ms.PeerError)
    assert exchange.wrong == 0


@pytest.mark.parametrize("version", cxi_model.VERSIONS)
@pytest.mark.parametrize("ready", [False, True], ids=["standard", "ready"])
def test_a_receiver_finds_a_loss_without_its_senders_help(ctx, nic, version, ready):
    comm, queue, buffer = nic.comm(CXI_MODEL_VERSION=version), nic.queue(), np.ones(4)
    request = comm.recv_init(buffer, 0) if ctx.rank else comm.send_init(buffer, 1, ready=ready)
    ms.match(request)
    nic.fail("write", 1)
    passed = []
    queue.enqueue(request)
    queue.enqueue_kernel(passed.append, True)
    if ctx.rank == 1:
        with pytest.raises(ms.TransportError, match="lost a write"):
            queue.synchronize()
        assert not passed
    ctx.barrier()
    assert ctx.rank == 1 or isinstance(failure_of(queue), ms.TransportError)


@pytest.mark.parametrize("version", ["1.22", "2.3"])
def test_an_error_that_the_receivers_card_counts_is_raised_there(ctx, nic, version):
    comm, queue, buffer = nic.comm(CXI_MODEL_VERSION=version), nic.queue(), np.ones(4)
    request = comm.recv_init(buffer, 0) if ctx.rank else comm.send_init(buffer, 1)
    ms.match(request)
    nic.fail("arrival", 1)
    queue.enqueue(request)
    failure = failure_of(queue)
    if version == "1.22" and ctx.rank == 1:  # whose first read is stale
        time.sleep(0.01)
        failure = failure_of(queue)
    assert isinstance(failure, ms.TransportError)


def test_a_receive_may_be_abandoned_after_its_sender_has_gone(ctx, nic):
    comm, queue, buffer = nic.comm(), nic.queue(), np.ones(4)
    request = comm.recv_init(buffer, 0) if ctx.rank else comm.send_init(buffer, 1)
    ms.match(request)
    if ctx.rank == 0:
        request.free()
    ctx.barrier()
    if ctx.rank == 1:
        errors = nic["errors"]
        queue.enqueue_start(request)
        wait_until(lambda: nic["errors"] > errors)  # of its clear-to-send
        assert failure_of(queue) is None
        queue.free()


def test_the_next_steps_write_does_not_stand_in_for_a_lost_one(ctx, nic):
    exchange, queue = Exchange(nic.comm(), "halo"), nic.queue()
    if ctx.rank == 0:
        nic.fail("write", 1)
        go = nic.gate(queue)
        exchange.enqueue(queue)
        queue.enqueue_kernel(time.sleep, 0.05)
        exchange.enqueue(queue)
        wait_until(lambda: nic["slots"] == 6)
        go()
    ctx.barrier()
    failure = None
    if ctx.rank == 1:
        exchange.enqueue(queue)
        failure = failure_of(queue)
    ctx.barrier()
    queue.abort()
    assert ctx.rank == 0 or failure, f"success, with {exchange.wrong} wrong ghost cells"
    assert ctx.rank == 0 or exchange.steps == 0


def test_an_event_does_not_report_a_lost_write_as_done(ctx, nic):
    exchange, queue = Exchange(nic.comm(), "standard"), nic.queue()
    if ctx.rank == 0:
        nic.fail("write", 1)
    exchange.enqueue(queue)
    event = queue.enqueue_event()
    with pytest.raises((ms.TransportError, ms.PeerError)):
        wait_until(event.test)
    queue.abort()


def abort_with_armed_work(ctx, nic, comm, kind):
    exchange, queue = Exchange(comm, kind), nic.queue()
    go = nic.gate(queue)
    exchange.enqueue(queue, 10)
    wait_until(lambda: nic["slots"] >= 2)
    queue.abort()
    ctx.barrier()
    go()
    queue.free()
    exchange.free()
    assert exchange.steps == 0


@pytest.mark.parametrize("kind", KINDS)
def test_the_nic_works_after_an_abort(ctx, nic, kind):
    comm = nic.comm()
    survivor, queue = Exchange(comm, kind), nic.queue()
    survivor.run(queue, 2)
    abort_with_armed_work(ctx, nic, comm, kind)
    survivor.run(queue, 10)
    Exchange(comm, kind).run(queue, 10)


@pytest.mark.ranks(1)
def test_an_aborted_queues_slots_come_back_when_they_are_needed(ctx, nic):
    comm = nic.comm(CXI_MODEL_TLES=8 + 21)
    exchange, queue = Exchange(comm, "standard", count=5), nic.queue()
    queue.enqueue_start(*exchange.requests[::2])
    wait_until(lambda: nic["slots"] == 10)
    queue.abort()
    queue.free()
    exchange.free()
    Exchange(comm, "standard", count=5).run(nic.queue(), 10)


@pytest.mark.parametrize("kind", KINDS)
def test_requests_and_queues_give_back_what_they_took(ctx, nic, kind):
    comm, counters = nic.comm(), set()
    idle_regions = nic["mrs"]
    for _ in range(3):
        exchange = Exchange(comm, kind, count=3)
        with ms.Queue() as queue:
            exchange.run(queue, 4)
        assert nic["mrs"] > idle_regions
        exchange.free()
        wait_until(lambda: (nic["slots"], nic["mrs"]) == (0, idle_regions))
        counters.add(nic["counters"])
    assert len(counters) == 1
    nic.close()
    assert nic["domains"] == 0
