"""Unchanged torch works on the double. Its kernels do nothing, so only copies are read."""

import threading
from types import SimpleNamespace

import pytest
from harness import gpu_double
from harness.configurations import TORCH_DOUBLE
from harness.launch import run_function

on_torch = pytest.mark.rows(*TORCH_DOUBLE)
pytestmark = pytest.mark.ranks(1)
VALUES = [3.0, 1.0, 4.0]


def count(name):
    return gpu_double.statistics(name)[name]


def on_gpu(ctx, values):
    return ctx.torch.tensor(values, device="cuda")


@on_torch
def test_the_allocator_caches_the_drivers_memory(ctx):
    torch = ctx.torch
    address = torch.empty(3 << 20, device="cuda").data_ptr()
    assert gpu_double.memory_kind(address) == "device"
    assert torch.empty(3 << 20, device="cuda").data_ptr() == address
    with torch.cuda.use_mem_pool(_pool := torch.cuda.MemPool()):
        assert torch.empty(3 << 20, device="cuda").data_ptr() != address
    torch.cuda.empty_cache()
    assert gpu_double.memory_kind(address) == "pageable"


@on_torch
@pytest.mark.ranks(2)
def test_copies_make_a_round_trip_on_the_ranks_gpu(ctx):
    tensor = on_gpu(ctx, VALUES)
    assert tensor.device.index == ctx.rank
    assert tensor.clone().tolist() == VALUES
    pinned = ctx.torch.tensor(VALUES[::-1]).pin_memory()
    assert gpu_double.memory_kind(pinned.data_ptr()) == "pinned"
    assert tensor.copy_(pinned, non_blocking=True).tolist() == VALUES[::-1]


@on_torch
def test_memory_is_shared_through_both_protocols(ctx):
    torch, array = ctx.torch, ctx.array(VALUES)
    interface = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
    tensor = torch.as_tensor(interface, device="cuda")
    assert tensor.tolist() == VALUES
    assert tensor.__dlpack_device__() == (2, 0)
    capsule = tensor.__dlpack__(stream=ctx.queue.stream.ptr)
    assert torch.from_dlpack(capsule).data_ptr() == array.data.ptr


@on_torch
def test_streams_and_events_order_kernels_and_copies(ctx):
    torch, gate = ctx.torch, threading.Event()
    source, target = on_gpu(ctx, VALUES), on_gpu(ctx, [0.0] * 3)
    external, own = torch.cuda.ExternalStream(ctx.queue.stream.ptr), torch.cuda.Stream()
    ctx.queue.stream.launch_host_func(gate.wait, 30)
    own.wait_stream(external)
    launches = count("kernel_launches")
    with torch.cuda.stream(own):
        source.add_(1)
        target.copy_(source)
    assert count("kernel_launches") == launches + 1
    done = own.record_event()
    assert not done.query()
    gate.set()
    done.synchronize()
    assert target.tolist() == VALUES


@on_torch
def test_backward_runs_on_the_devices_thread(ctx):
    weight, threads = on_gpu(ctx, VALUES).requires_grad_(), []
    weight.register_hook(lambda _: threads.append(threading.get_ident()))
    weight.clone().backward(on_gpu(ctx, VALUES[::-1]))
    assert weight.grad.tolist() == VALUES[::-1]
    assert threads[0] != threading.get_ident()


@on_torch
def test_a_captured_copy_is_replayed(ctx):
    torch = ctx.torch
    source, target = on_gpu(ctx, VALUES), on_gpu(ctx, [0.0] * 3)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        launches = count("kernel_launches")
        target.copy_(source.clone().add_(1))
        assert count("kernel_launches") == launches
    assert target.tolist() == [0.0] * 3
    for values in (VALUES, VALUES[::-1]):
        source.copy_(torch.tensor(values))
        graph.replay()
        assert target.tolist() == values


@on_torch
def test_a_pool_is_refused_in_a_capture_that_torch_did_not_begin(ctx):
    torch, stream = ctx.torch, ctx.new_stream()
    pool = torch.cuda.MemPool()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="captur"), torch.cuda.use_mem_pool(pool):
            pass
        stream.end_capture()


def import_torch_first():
    import torch

    assert torch.tensor(VALUES, device="cuda:1").tolist() == VALUES
    import cupy

    assert cupy.cuda.Device().compute_capability == "90"
    assert (cupy.asarray(torch.tensor(VALUES, device="cuda")) * 2).tolist() == [6, 2, 8]


def test_torch_needs_no_cupy_and_may_come_before_it(gpu_double_build):
    run_function(import_torch_first, environment=gpu_double.environment("cuda")).output()
