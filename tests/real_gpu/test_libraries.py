"""Torch's and Numba's own kernels, which the double cannot run. Only `make test-gpu` has these."""

import numpy as np
import pytest
from harness import references
from harness.configurations import GPUS, REAL_GPU
from harness.launch import ROOT, run, run_function

import mpistream as ms

ON_THREE_RANKS = {"ranks": 3, "environment": GPUS[0].environment, "timeout": 60}


def tensors_in_graphs(whose):
    import torch

    ms.select_gpu()
    comm, stream = ms.Comm(), torch.cuda.Stream()
    grid = ms.Grid(comm, (12, 10))
    cells = references.sources(grid.shape, grid.ghost, grid.periodic, grid.owned)
    field = torch.tensor(np.pad(cells[grid.block], 1), dtype=torch.float32, device="cuda")
    weight = torch.ones(300, device="cuda", requires_grad=True)
    total = torch.zeros(300, dtype=torch.bfloat16, device="cuda")

    def compute(field, total):
        field[grid.block] += 1
        total.copy_(torch.autograd.grad((weight * (comm.rank + 1)).square().sum(), weight)[0])

    compute(field.clone(), total.clone())  # loads the kernels
    requests = grid.halo_init(field), comm.allreduce_init(total, total)
    ms.match(*requests)
    torch.cuda.synchronize()
    with ms.Queue(stream) as queue:
        graph = torch.cuda.CUDAGraph()
        with queue.record() if whose == "ours" else torch.cuda.graph(graph) as ours:
            compute(field, total)
            queue.enqueue(*requests)
        with torch.cuda.stream(stream):
            bystanders = [torch.full([300], 7.0, device="cuda") for _ in range(16)]
            for _ in range(10):
                queue.enqueue_graph(ours) if whose == "ours" else graph.replay()
        queue.synchronize()
    assert np.array_equal(field.cpu().numpy(), cells + 10)
    assert total.tolist() == [2 * (1 + 4 + 9)] * 300
    assert all(tensor.tolist() == [7] * 300 for tensor in bystanders)


@pytest.mark.parametrize("whose", ["ours", "torch's"])
def test_torch_tensors_and_backward_in_a_graph(whose):
    run_function(tensors_in_graphs, whose, **ON_THREE_RANKS).output()


def train(device):
    import torch
    from harness.training import Training

    from mpistream.torch import init_process_group

    if device == "cuda":
        ms.select_gpu()
    comm = ms.Comm()
    init_process_group(comm, "gloo")  # NCCL refuses ranks that share a GPU
    ours, theirs = (Training(one, device=device).run(10) for one in (comm, None))
    torch.testing.assert_close(ours.weights(), theirs.weights(), rtol=1e-4, atol=1e-5)
    compressed = Training(comm, device=device, compressor=ms.compression.Int8()).run(10)
    assert compressed.held_out_loss() < 1.1 * theirs.held_out_loss()
    scaler = torch.amp.GradScaler(device, init_scale=8, growth_interval=3)
    scaled = Training(comm, device=device, compressor=ms.compression.Int8()).run_scaled(scaler, 10)
    torch.testing.assert_close(scaled.weights(), compressed.weights(), rtol=1e-4, atol=1e-5)
    for training in (ours, theirs):
        with training.model.join(divide_by_initial_world_size=False):
            training.run(1 + comm.rank)
    torch.testing.assert_close(ours.weights(), theirs.weights(), rtol=1e-4, atol=1e-5)
    with ms.Comm() as brief:
        abandoned = Training(brief, device=device).run(3)
        if comm.rank > 0:
            with pytest.raises(ms.PeerError):
                abandoned.loss().backward()
    torch.distributed.destroy_process_group()


def test_the_ddp_hook_trains_as_gloo_does():
    run_function(train, "cuda", **ON_THREE_RANKS).output()


def numbas_parts():
    import cupy
    from numba import cuda

    from mpistream.device import pready, pwait

    @cuda.jit
    def relay(send, receive, outgoing, incoming, seen):
        for part in range(len(outgoing)):
            outgoing[part] = part
            pready(send, part)
            if pwait(receive, part):
                seen[part] = incoming[part]

    comm, queue = ms.Comm(), ms.Queue(cuda.stream())
    arrays = [cupy.zeros(8) for _ in range(3)]
    requests = comm.psend_init(arrays[0], 8, 0), comm.precv_init(arrays[1], 8, 0)
    ms.match(*requests)
    relay[1, 1](0, 0, *(array[:0] for array in arrays))  # loads the kernel
    cuda.synchronize()
    queue.enqueue_start(*requests)
    relay[1, 1, queue.stream](*(request.handle for request in requests), *arrays)
    queue.enqueue_wait(*requests)
    queue.synchronize()
    assert arrays[2].get().tolist() == list(range(8))


def numbas_temporaries():
    from numba import cuda

    @cuda.jit
    def add_one(target, source):
        target[cuda.grid(1)] = source[cuda.grid(1)] + 1

    ms.select_gpu()
    stream = cuda.stream()
    launch, values = add_one[1, 64, stream], cuda.to_device(np.zeros(64), stream)
    launch(values, values)
    with ms.Queue(stream) as queue:
        with queue.record() as graph:
            temporary = cuda.device_array(64, stream=stream)
            launch(temporary, values)
            launch(values, temporary)
            del temporary
        cuda.current_context().deallocations.clear()
        bystanders = [cuda.to_device(np.full(64, 7.0), stream) for _ in range(8)]
        queue.enqueue_graph(graph, 5)
    assert (values.copy_to_host() == 11).all()
    assert all((array.copy_to_host() == 7).all() for array in bystanders)


if REAL_GPU == "cuda":  # Numba has no other GPUs

    def test_numbas_example():
        example = ROOT / "examples/gpu_numba_heat.py"
        assert "equal the serial result" in run("python", example, **ON_THREE_RANKS).output()

    def test_numbas_kernels_mark_and_await_parts():
        run_function(numbas_parts, environment=GPUS[0].environment).output()

    def test_a_graph_owns_numbas_temporaries():
        run_function(numbas_temporaries, environment=GPUS[0].environment).output()
