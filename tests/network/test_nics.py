"""Which NIC a rank opens, and with what traffic class and VNI."""

import os

import pytest
from harness.configurations import IDLE_NIC
from harness.cxi_model import TRAFFIC_CLASSES
from harness.exchange import Exchange

import mpistream as ms

pytestmark = pytest.mark.rows(IDLE_NIC)


@pytest.fixture
def topology(nic, monkeypatch, tmp_path):
    """Makes a sysfs tree with one NIC for each argument, which says if it is near our cores."""

    def make(*is_near):
        cores = os.sched_getaffinity(0)
        near, far = ",".join(map(str, cores)), f"{max(cores) + 1}-{max(cores) + 8}"
        addresses = [f"0000:{0xC1 + index:02x}:00.0" for index in range(len(is_near))]
        for address, flag in zip(addresses, is_near, strict=True):
            device = tmp_path / "bus/pci/devices" / address
            device.mkdir(parents=True)
            (device / "local_cpulist").write_text(f"{near if flag else far}\n")
        monkeypatch.setattr("mpistream._runtime.context.SYSFS", str(tmp_path))
        nic.set(CXI_MODEL_PCI=",".join(addresses))

    return make


def test_each_rank_takes_the_nic_nearest_its_cores(ctx, nic, topology):
    nearest = [2, 0][ctx.rank]
    topology(*(index == nearest for index in range(4)))
    Exchange(nic.comm(), "standard").run(nic.queue(), 2)
    assert nic["nic"] == nearest


@pytest.mark.ranks(4)
@pytest.mark.parametrize(
    ("is_near", "chosen"), [((0, 1, 0, 1), [1, 3, 1, 3]), ((0, 0, 0), [0, 1, 2, 0])]
)
def test_equally_near_nics_are_taken_in_turn(ctx, nic, topology, is_near, chosen):
    topology(*is_near)
    nic.comm()
    assert nic["nic"] == chosen[ctx.rank]


@pytest.mark.parametrize(("names", "chosen"), [("cxi2", [2, 2]), ("cxi3,cxi1", [3, 1])])
def test_the_override_beats_the_topology(ctx, nic, topology, names, chosen):
    topology(1, 0, 0, 0)
    nic.comm(MPISTREAM_NIC=names)
    assert nic["nic"] == chosen[ctx.rank]


@pytest.mark.parametrize("transport", ["ofi", "auto"])
def test_one_ranks_wrong_override_lists_the_nics_on_every_rank(ctx, nic, transport):
    with pytest.raises(ms.Error, match=r"'cxi7'.*MPISTREAM_NIC.*cxi0, cxi1"):
        nic.comm(transport, CXI_MODEL_NICS=2, MPISTREAM_NIC="cxi0,cxi7")


@pytest.mark.parametrize("name", TRAFFIC_CLASSES)
def test_the_traffic_class(ctx, nic, name):
    Exchange(nic.comm(MPISTREAM_TRAFFIC_CLASS=name), "standard").run(nic.queue(), 2)
    assert nic["tclass"] == TRAFFIC_CLASSES[name]


def test_a_wrong_traffic_class_lists_the_right_ones(ctx, nic):
    with pytest.raises(ms.UsageError, match=r"MPISTREAM_TRAFFIC_CLASS.*low_latency"):
        nic.comm(MPISTREAM_TRAFFIC_CLASS="first" if ctx.rank else "")


def test_the_launchers_vni_is_used(ctx, nic):
    nic.set(SLINGSHOT_VNIS="4711,12", SLINGSHOT_DEVICES="cxi0", SLINGSHOT_SVC_IDS=5)
    Exchange(nic.comm(CXI_MODEL_DEFAULT_VNI=0), "standard").run(nic.queue(), 2)
    assert nic["vni"] == 4711


def test_with_no_vni_ofi_names_the_slurm_option(ctx, nic):
    with pytest.raises(ms.TransportError, match="--network=single_node_vni"):
        nic.comm(CXI_MODEL_DEFAULT_VNI=ctx.rank)


def test_with_no_vni_on_one_rank_auto_takes_the_proxy_and_says_why(ctx, nic):
    exchange = Exchange(nic.comm("auto", CXI_MODEL_DEFAULT_VNI=ctx.rank), "standard")
    exchange.run(nic.queue(), 2)
    assert exchange.requests[0].transport == "proxy"
    assert "VNI" in exchange.requests[0].explain()
