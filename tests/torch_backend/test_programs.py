"""Torch's own layers on the back end, each against the same work in one process."""

import copy
import json
import os
import runpy
from pathlib import Path

import pytest
from harness.ddp_row import IS_RANK, ON_THREE
from harness.launch import ROOT, run

import mpistream as ms
from mpistream._tools import cli

if IS_RANK:
    import torch
    import torch.distributed as dist
    from harness.torch_calls import matches, values
    from torch import nn
    from torch.distributed import _functional_collectives as functional
    from torch.distributed.device_mesh import init_device_mesh
    from torch.nn.parallel import DistributedDataParallel

    from mpistream.torch import HookState, allreduce_hook, init_process_group

STEPS = 4


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 6))


def batch(step, rank):
    return values(10 * step + rank, 24).view(4, 6) / 1000


def train(model, optimizer, ranks):
    """Returns the last step's matches."""
    for step in range(STEPS):
        with matches() as made:
            optimizer.zero_grad()
            model(torch.cat([batch(step, rank) for rank in ranks])).square().mean().backward()
            optimizer.step()
    return made


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)


def assert_trains_as_one_process(ctx, model, optimizer, ranks=None):
    assert train(model, optimizer, ranks or [ctx.rank]) == []
    train(alone := network(), sgd(alone), range(ctx.size))
    for ours, expected in zip(model.parameters(), alone.parameters(), strict=True):
        ours = ours.full_tensor() if hasattr(ours, "full_tensor") else ours
        torch.testing.assert_close(ours, expected)


@ON_THREE
@pytest.mark.ranks(3)
@pytest.mark.parametrize("way", ["plain", "unused", "hook", "zero"])
def test_ddp(ctx, way):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DistributedDataParallel(network(), find_unused_parameters=way == "unused")
    optimizer = sgd(model)
    if way == "hook":
        model.register_comm_hook(HookState(model, ctx.comm), allreduce_hook)
    if way == "zero":
        optimizer = ZeroRedundancyOptimizer(
            model.parameters(), torch.optim.SGD, **optimizer.defaults
        )
    assert_trains_as_one_process(ctx, model, optimizer)


@ON_THREE
@pytest.mark.ranks(3)
@pytest.mark.parametrize("shape", [(3,), (3, 1), (1, 3)])
def test_fsdp2(ctx, shape):
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("copies", "shards")[-len(shape) :])
    model = network()
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    assert_trains_as_one_process(ctx, model, sgd(model))


@ON_THREE
@pytest.mark.ranks(3)
def test_tensor_parallelism(ctx):
    from torch.distributed.tensor import parallel

    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    model = parallel.parallelize_module(network(), init_device_mesh("cpu", (3,)), plan)
    assert_trains_as_one_process(ctx, model, sgd(model), range(3))


@ON_THREE
@pytest.mark.ranks(3)
def test_dtensor_between_all_placements(ctx):
    from torch.distributed._tensor import Replicate, Shard, distribute_tensor

    mesh, whole = init_device_mesh("cpu", (3,)), values(0, 35).view(5, 7)
    placements = [Shard(0), Shard(1), Replicate()]
    for first in placements:
        tensor = distribute_tensor(whole.clone(), mesh, [first])
        assert tensor.sum().full_tensor() == whole.sum()
        for second in placements:
            assert torch.equal(tensor.redistribute(mesh, [second]).full_tensor(), whole)


@ON_THREE
@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    "compiler", [None, "aot_eager", pytest.param("inductor", marks=pytest.mark.thorough)]
)
def test_functional_collectives(ctx, group, compiler):
    def mixed(tensor):
        total = functional.all_reduce(tensor * 2, "sum", group)
        whole = functional.all_gather_tensor(total + tensor, 0, group)
        turned = functional.all_to_all_single(whole, None, None, group)
        dist.all_reduce(turned, dist.ReduceOp.MAX)
        return functional.reduce_scatter_tensor(turned, "avg", 0, group) + 1

    run = torch.compile(mixed, backend=compiler, fullgraph=True) if compiler else mixed
    assert run(torch.full([4], float(ctx.rank))).tolist() == [9] * 4


@ON_THREE
@pytest.mark.ranks(3)
@pytest.mark.parametrize("schedule", ["ScheduleGPipe", "Schedule1F1B"])
def test_pipelining(ctx, schedule):
    from torch.distributed import pipelining

    torch.manual_seed(0)
    whole = nn.Sequential(*(nn.Linear(6, 6) for _ in range(3)))
    own, inputs = copy.deepcopy(whole[ctx.rank]), torch.cat([batch(0, at) for at in range(3)])
    # Older releases need an example of the inputs, and do not average the gradients.
    example = {"input_args": batch(0, 0)} if torch.__version__ < "2.6" else {}
    stage = pipelining.PipelineStage(own, ctx.rank, 3, torch.device("cpu"), **example)
    plan = getattr(pipelining, schedule)(stage, 3, loss_fn=nn.functional.mse_loss)
    plan.step(*[inputs][: ctx.rank == 0], **({"target": inputs} if ctx.rank == 2 else {}))
    nn.functional.mse_loss(whole(inputs), inputs).backward()
    torch.testing.assert_close(own.weight.grad, whole[ctx.rank].weight.grad * (3 if example else 1))


@ON_THREE
@pytest.mark.ranks(3)
def test_a_compiled_function_may_break_at_a_call_and_gather_into_a_tensor(ctx, group):
    @torch.compile(backend="aot_eager")
    def gathered(tensor):
        dist.all_reduce(tensor := tensor + 1, async_op=True).wait()
        out = torch.ops._c10d_functional.all_gather_into_tensor_out
        return functional.wait_tensor(out(tensor, 3, group.group_name, out=torch.empty(3)))

    assert gathered(torch.zeros(1)).tolist() == [3, 3, 3]


@ON_THREE
@pytest.mark.ranks(3)
def test_uneven_batches_and_a_hook_that_chains_collectives(ctx):
    from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as power

    joined, chained = DistributedDataParallel(network()), DistributedDataParallel(network())
    state = power.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=0.1)
    chained.register_comm_hook(state, power.powerSGD_hook)
    train(chained, sgd(chained), [ctx.rank])
    optimizer = sgd(joined)
    with joined.join():
        for step in range(1 + 2 * ctx.rank):
            joined(batch(step, ctx.rank)).sum().backward()
            optimizer.step()
    for model in (joined, chained):
        weights = ctx.mpi.allgather(model.module[0].weight.tolist())
        assert weights[0] == weights[1] == weights[2] != network()[0].weight.tolist()


@ON_THREE
@pytest.mark.ranks(3)
def test_a_sharded_checkpoint(ctx, tmp_path):
    from torch.distributed import checkpoint
    from torch.distributed._tensor import Shard, distribute_tensor

    mesh, whole = init_device_mesh("cpu", (3,)), values(0, 36).view(6, 6)
    path, loaded = ctx.mpi.bcast(tmp_path), distribute_tensor(0 * whole, mesh, [Shard(1)])
    checkpoint.save({"w": distribute_tensor(whole, mesh, [Shard(0)])}, checkpoint_id=path)
    checkpoint.load({"w": loaded}, checkpoint_id=path)
    assert torch.equal(loaded.full_tensor(), whole)


def listening_sockets():
    links = {os.path.realpath(each).rpartition("/")[2] for each in Path("/proc/self/fd").iterdir()}
    tables = filter(Path.exists, [Path("/proc/self/net/tcp"), Path("/proc/self/net/tcp6")])
    rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    return {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links}


@ON_THREE
def test_it_opens_no_port_and_its_groups_inherit_from_the_comm(ctx, monkeypatch):
    dist.destroy_process_group()
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    before, made = listening_sockets(), []
    monkeypatch.setattr(
        "mpistream.torch._backend.registration.Comm",
        lambda mpi, **options: made.append(options) or ms.Comm(mpi, **options),
    )
    options = {"transport": "proxy", "priority": "low", "congestion_control": ms.MLCC()}
    with ms.Comm(ctx.mpi, **options) as comm:
        init_process_group(comm, "mpistream")
    urgent = dist.new_group(pg_options=ms.torch.GroupOptions(priority="high"))
    for group in (None, urgent):
        dist.all_reduce(tensor := torch.ones(300_000), group=group)
        assert (tensor == 2).all()
    options["ranks_per_node"] = None
    assert made == [options, options | {"priority": "high"}]
    assert listening_sockets() == before


@ON_THREE
def test_gloo_may_serve_a_subgroup(ctx):
    dist.all_reduce(tensor := torch.ones(1), group=dist.new_group(backend="gloo"))
    assert tensor.item() == 2


@ON_THREE
@pytest.mark.ranks(3)
def test_the_example_reaches_its_loss(ctx, capsys):
    dist.destroy_process_group()
    runpy.run_path(str(ROOT / "examples/fsdp_transformer.py"), run_name="__main__")
    assert ("step 150: loss 0." in capsys.readouterr().out) == (ctx.rank == 0)


@ON_THREE
@pytest.mark.ranks(3)
def test_the_benchmark_checks_and_reports_each_call(ctx, capsys, monkeypatch):
    dist.destroy_process_group()
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None)  # the ranks serve other cases
    monkeypatch.setattr("mpistream._tools.bench.backend._SAMPLE_SECONDS", 0.001)
    flags = "--sizes", "1K", "--widths", "8", "--rounds", "1", "--json"
    assert cli.main(["bench", "backend", *flags]) == 0
    if ctx.rank == 0:
        rows = json.loads(capsys.readouterr().out)["rows"]
        assert [row["call"] for row in rows] == [
            "all_reduce",
            "all_gather",
            "reduce_scatter",
            "fsdp2",
        ]
        assert all(row["ours/gloo"] > 0 for row in rows)


QUICK = """all_reduce_sum all_reduce_coalesced_max all_gather_coalesced_simple all_gather_full_group
broadcast gather_checks scatter_object_list reduce_sum_twice send_recv_with_tag get_future irecv
send_recv_any_source batch_isend_irecv_gloo sparse_all_reduce_sum DistributedDataParallelCPU
accumulate_gradients_no_sync_allreduce_with_then_hook barrier_timeout_full_group destroy_group"""


def test_a_part_of_torchs_own_suite():
    names = [f"test_{name}" for name in QUICK.split()]
    output = run("python", "-P", "-m", "harness.torch_suite", *names, ranks=3, timeout=150).output()
    assert json.loads(output.splitlines()[-1]) == {"passed": len(names)}
