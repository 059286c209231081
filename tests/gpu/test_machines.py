"""Machines with several GPUs, a broken one, or none. Each test has a launch of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import cxi_model, gpu_double
from harness.launch import ROOT, run, run_function

import mpistream as ms

each_vendor = pytest.mark.parametrize("vendor", ["cuda", "hip"])
# This also hides a real GPU, should the machine have one.
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}


def double(vendor, **settings):
    gpu_double.build()
    return gpu_double.environment(vendor, **settings)


def ask_for_a_gpu():
    for call in (lambda: ms.Queue(1 << 20), ms.select_gpu):
        with pytest.raises(ms.TransportError, match=r"no GPU can be used.*CUDA.*HIP"):
            call()
    with ms.Queue() as queue:
        queue.enqueue_kernel(print, "the host works")


@pytest.mark.parametrize("has_driver", [False, True], ids=["no-driver", "no-device"])
def test_without_a_gpu_the_error_and_info_say_so(has_driver):
    environment = double("cuda", DEVICES=0) if has_driver else NO_GPU
    assert run_function(ask_for_a_gpu, environment=environment).output() == "the host works\n"
    info = json.loads(run("mpistream", "info", "--json", environment=environment).output())
    host, cuda, hip = info["streams"]
    assert host == "host"
    assert cuda.startswith("cuda unavailable: ")
    assert hip.startswith("hip unavailable: ")
    assert "driver" in cuda


def test_the_script_for_real_gpus_says_that_there_is_none():
    result = subprocess.run(
        [ROOT / ".ci/test-gpu"],
        env=os.environ | NO_GPU | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
        timeout=30,
        check=False,
    )
    assert result.returncode == 1
    assert "no GPU" in result.stderr


def select():
    import cupy
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    assert ms.select_gpu() == cupy.zeros(1).device.id == world.rank % 2
    backwards = ms.Comm(world.Split(0, -world.rank - (world.rank == 1) * 9))
    assert ms.select_gpu(backwards) == cupy.zeros(1).device.id == backwards.rank % 2


@each_vendor
def test_ranks_take_the_gpus_in_turn(vendor):
    run_function(select, ranks=3, environment=double(vendor)).output()


def open_the_nearest_nic(sysfs):
    from mpistream._runtime import context

    context.SYSFS = sysfs
    gpu = ms.select_gpu()
    with ms.Comm(transport="ofi", ranks_per_node=1):
        assert cxi_model.Controls()["nic"] == [2, 1][gpu]


def test_each_rank_takes_the_nic_nearest_its_gpu(tmp_path, cxi_model_build):
    nics = [f"0000:c{index}:00.0" for index in range(4)]
    bridges = {"0000:1a:00.0": 2, "0000:2a:00.0": 1} | {nic: i for i, nic in enumerate(nics)}
    (listing := tmp_path / "bus/pci/devices").mkdir(parents=True)
    for address, bridge in bridges.items():
        device = Path(tmp_path, "devices/pci0000:00", f"0000:00:0{bridge}.0", address)
        device.mkdir(parents=True)
        (device / "local_cpulist").write_text("0-1023\n" if bridge == 0 else "\n")  # a decoy
        (listing / address).symlink_to(device)
    environment = double("cuda") | cxi_model.ENVIRONMENT | {"CXI_MODEL_PCI": ",".join(nics)}
    run_function(open_the_nearest_nic, str(tmp_path), ranks=2, environment=environment).output()


def exchange(queue, request):
    queue.enqueue_start(request)
    queue.enqueue_wait()
    queue.synchronize(20)


def break_one_gpu():
    import cupy

    illegal_address = 700
    with ms.Comm() as comm, ms.Queue(cupy.cuda.Stream(non_blocking=True)) as queue:
        buffer = cupy.zeros(100)
        request = comm.recv_init(buffer, 0) if comm.rank else comm.send_init(buffer, 1)
        ms.match(request)
        if comm.rank == 0:
            gpu_double.inject_error(illegal_address)
        with pytest.raises(
            ms.PeerError if comm.rank else ms.TransportError,
            match="rank 0" if comm.rank else str(illegal_address),
        ):
            exchange(queue, request)
        with pytest.raises(ms.UsageError, match="only be freed"):
            queue.enqueue_start(request)
        comm.mpi.Barrier()
    gpu_double.inject_error(0)  # for CuPy's own clean-up


@each_vendor
def test_a_device_error_fails_the_queue_and_its_peer(vendor):
    run_function(break_one_gpu, ranks=2, environment=double(vendor)).output()
