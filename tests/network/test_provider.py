"""The provider's releases, and its registration of memory."""

import numpy as np
import pytest
from harness import cxi_model
from harness.configurations import IDLE_NIC
from harness.exchange import KINDS, Exchange

import mpistream as ms

pytestmark = pytest.mark.rows(IDLE_NIC)

each_version = pytest.mark.parametrize("version", cxi_model.VERSIONS)


@each_version
@pytest.mark.parametrize("kind", KINDS)
def test_synchronize_waits_for_no_counter(ctx, nic, version, kind):
    """A read can be stale, so it looks once at each receive's counter for errors, and no more."""
    exchange, queue = Exchange(nic.comm(CXI_MODEL_VERSION=version), kind, count=3), nic.queue()
    exchange.run(queue, 1)
    reads = nic["counter_reads"]
    for _ in range(5):
        exchange.run(queue, 2)
    assert nic["counter_reads"] - reads <= 5 * {"standard": 3, "ready": 6, "halo": 2}[kind]


@each_version
@pytest.mark.ranks(1)
def test_the_transmit_queue_does_not_cap_the_share(ctx, nic, version):
    comm = nic.comm(CXI_MODEL_VERSION=version)
    assert " 2040 trigger slots" in comm._open_context().fabric
    Exchange(comm, "standard", count=300).run(nic.queue(), 2)


@pytest.mark.parametrize("kind", KINDS)
def test_no_region_takes_a_portal(ctx, nic, kind):
    Exchange(nic.comm(), kind).run(nic.queue(), 2)
    assert (nic["mrs_peak"] > 0, nic["portals_peak"]) == (True, 0)


@pytest.mark.ranks(1)
@pytest.mark.parametrize("kind", ["standard", "ready"])
def test_a_start_pins_nothing_after_the_cache_has_been_full(ctx, nic, kind):
    comm, queue = nic.comm(FI_MR_CACHE_MAX_COUNT=16), nic.queue()
    exchange = Exchange(comm, kind, length=2048)
    exchange.run(queue, 1)
    for buffer in np.zeros((20, 2, 2048)):
        with comm.send_init(buffer[0], 0, 1) as send, comm.recv_init(buffer[1], 0, 1) as receive:
            ms.match(send, receive)
    pins = nic["pins"]
    exchange.run(queue, 5)
    assert nic["pins"] == pins
