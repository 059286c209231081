"""What the card is asked to do, measured on the CXI model."""

import time

import numpy as np
import pytest
from harness.configurations import IDLE_NIC
from harness.exchange import KINDS, Exchange, wait_until

import mpistream as ms
from mpistream._arrays.buffers import as_buffer
from mpistream._requests.binding import Binding
from mpistream.patterns.regions import Region
from mpistream.patterns.steps import Kind, RegionWriter

pytestmark = pytest.mark.rows(IDLE_NIC)

QUEUED = ("writes", "atomics", "fetch_atomics", "counter_ops", "write_backs")
SLOTS = {"standard": 4, "ready": 3, "halo": 3}  # for one send and one receive
LONG_ENOUGH_TO_FIRE = 0.05


def queued(nic):
    return sum(nic[f"queued_{kind}"] for kind in QUEUED)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_recorded", [False, True], ids=["direct", "graph"])
def test_armed_steps_finish_with_the_host_side_held(ctx, nic, kind, is_recorded):
    exchange, queue, steps = Exchange(nic.comm(), kind), nic.queue(), 20
    go = nic.gate(queue)
    if is_recorded:
        with queue.record() as graph:
            exchange.enqueue(queue, 2)
        queue.enqueue_graph(graph, steps // 2)
    else:
        exchange.enqueue(queue, steps)
    wait_until(lambda: nic["slots"] == steps * SLOTS[kind])
    nic.hold()
    before = queued(nic), nic["plain_ops"]
    ctx.barrier()
    assert exchange.steps == 0
    go()
    wait_until(lambda: exchange.steps == steps)
    assert (exchange.wrong, nic["slots"]) == (0, 0)
    assert (queued(nic), nic["plain_ops"]) == before
    assert nic["requests"] == steps * SLOTS[kind], "the host reclaimed work, so it was not held"
    nic.release()
    queue.synchronize()


def cost_of_a_step(nic, queue, enqueue_step, steps=4):
    slots, doorbells = queued(nic), nic["doorbells"]
    for _ in range(steps):
        enqueue_step()
    queue.synchronize()
    return (queued(nic) - slots) / steps, (nic["doorbells"] - doorbells) / steps


# docs/slingshot.md quotes the figures of the next three cases.
@pytest.mark.parametrize(
    ("ready", "sender", "receiver"), [(False, (2, 1, 1), (2, 1, 1)), (True, (2, 1, 1), (1, 1, 0))]
)
def test_slots_counters_and_doorbells_of_one_message(ctx, nic, ready, sender, receiver):
    comm, queue, buffer = nic.comm(), nic.queue(), np.zeros(4)
    request = comm.recv_init(buffer, 0) if ctx.rank else comm.send_init(buffer, 1, ready=ready)
    ms.match(request)
    slots, doorbells = cost_of_a_step(
        nic, queue, lambda: (queue.enqueue_start(request), queue.enqueue_wait(request)), steps=1
    )
    counters = nic["counters"] - 1  # the queue's
    assert (slots, counters, doorbells) == (receiver if ctx.rank else sender)
    assert f"slots: {slots:g}, counters: {counters}" in request.explain()


@pytest.mark.ranks(1)
@pytest.mark.parametrize(("kind", "slots", "doorbells"), [("standard", 104, 27), ("ready", 78, 1)])
def test_the_cost_of_26_messages_each_way(ctx, nic, kind, slots, doorbells):
    exchange, queue = Exchange(nic.comm(), kind, count=26), nic.queue()
    assert cost_of_a_step(nic, queue, lambda: exchange.enqueue(queue)) == (slots, doorbells)
    assert nic["counters"] == 53
    assert exchange.wrong == 0


@pytest.mark.ranks(4)
@pytest.mark.parametrize("fields", [1, 3])
def test_a_halo_rings_once_whatever_its_neighbours_and_fields(ctx, nic, fields):
    grid, queue, neighbours = ms.Grid(nic.comm(), (8, 8), dims=(2, 2)), nic.queue(), 3
    halo = grid.halo_init(*(grid.zeros() for _ in range(fields)))
    ms.match(halo)
    cost = cost_of_a_step(nic, queue, lambda: (queue.enqueue_start(halo), queue.enqueue_wait(halo)))
    assert cost == (3 * neighbours, 1)
    assert nic["counters"] == 3 * neighbours + 1


@pytest.mark.parametrize("eager", [0, 1], ids=["sender", "receiver"])
def test_neither_side_releases_a_transfer_alone(ctx, nic, eager):
    comm, queue, buffer, steps = nic.comm(), nic.queue(), np.zeros(1, np.int64), 4
    request = comm.recv_init(buffer, 0) if ctx.rank else comm.send_init(buffer, 1)
    ms.match(request)
    gates, written = [], nic["bytes_written"]
    for step in range(steps):
        gates.append(nic.gate(queue) if ctx.rank != eager else lambda: None)
        if ctx.rank == 0:
            queue.enqueue_kernel(buffer.fill, step + 1)
        queue.enqueue_start(request)
        queue.enqueue_wait(request)
    for step, go in enumerate(gates):
        if ctx.rank == 1:
            wait_until(lambda step=step: buffer[0] >= step)
        ctx.barrier()
        time.sleep(LONG_ENOUGH_TO_FIRE)
        if ctx.rank == 1:
            assert buffer[0] == step
        ctx.barrier()
        go()
    queue.synchronize()
    assert buffer[0] == steps
    assert nic["bytes_written"] - written <= steps * buffer.nbytes


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("length", "writes"), [(128, 1), (129, 2), (1000, 8)])
def test_a_message_above_the_largest_write_is_split(ctx, nic, kind, length, writes):
    # A halo's message holds both faces.
    comm = nic.comm(CXI_MODEL_MAX_WRITE=2048 if kind == "halo" else 1024)
    before = nic["queued_writes"]
    Exchange(comm, kind, length=length).run(nic.queue(), 4)
    assert nic["queued_writes"] - before == 4 * writes


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_transmit_queue(ctx, nic, kind):
    Exchange(nic.comm(CXI_MODEL_TX_SIZE=8), kind).run(nic.queue(), 100)
    assert 0 < nic["requests_peak"] <= 8


@pytest.mark.ranks(1)
def test_two_queues_never_share_a_trigger_counter(ctx, nic):
    comm = nic.comm()
    held, busy = Exchange(comm, "ready"), Exchange(comm, "ready")
    held_queue, busy_queue = nic.queue(), nic.queue()
    go = nic.gate(held_queue)
    held.enqueue(held_queue)
    wait_until(lambda: nic["slots"] == 3)
    counters = nic["counters"]
    busy.run(busy_queue, 10)
    assert nic["counters"] == counters + 1
    assert nic["slots"] == 3, "the other queue's rings released this one's work"
    go()
    held_queue.synchronize()
    assert (held.steps, held.wrong) == (1, 0)


@pytest.mark.ranks(3)
def test_messages_in_a_later_round_wait_for_the_round_before(ctx, nic):
    comm, queue = nic.comm(), nic.queue()
    own, first, relayed, second = arrays = np.zeros((4, 100), np.int64)
    writer = RegionWriter()
    writer.copy(1, Region(2), Region(1))
    for when in (0, 2):
        writer.message(when, Kind.SEND, ctx.right, [Region(when)])
        writer.message(when, Kind.RECV, ctx.left, [Region(when + 1)])
    buffers = [as_buffer(array, "a buffer", writable=True) for array in arrays]
    request = comm._collective_init("relay", lambda _: (Binding(writer.finish(), buffers), "relay"))
    ms.match(request)
    seen = []
    for step in range(10):
        queue.enqueue_kernel(time.sleep, 0.002 * (step % ctx.size == ctx.rank))
        queue.enqueue_kernel(own.fill, 10 * step + ctx.rank)
        queue.enqueue_start(request)
        queue.enqueue_wait(request)
        queue.enqueue_kernel(lambda: seen.append([set(a) for a in (first, relayed, second)]))
    queue.synchronize()
    sources = ctx.left, ctx.left, ctx.right
    assert seen == [[{10 * step + source} for source in sources] for step in range(10)]
    assert request.transport == "ofi"
