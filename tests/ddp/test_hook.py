"""With the hook, DDP trains as it does with its own all-reduce over Gloo."""

import gc
from functools import partial

import pytest
from harness.ddp_row import IS_RANK, ON_TORCH
from harness.exchange import wait_until

import mpistream as ms

if IS_RANK:
    import torch
    from harness.training import Classifier, Oddities, Training, layers_in_order
    from torch.distributed.algorithms import Join
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, optimizer_overlap_hooks
    from torch.distributed.optim import as_functional_optim
    from torch.testing import assert_close

    from mpistream.torch import allreduce_hook

pytestmark = [ON_TORCH, pytest.mark.usefixtures("group")]

OPTIONS = {
    "default": {"bucket_cap_mb": None},
    "small-buckets": {},
    "bucket-views": {"gradient_as_bucket_view": True},
    "static-graph": {"static_graph": True},
    "batched-copies": {"batched_grad_copy": True},
}


def assert_like_gloo(comm, train, **options):
    ours, gloo = Training(comm, **options), Training(**options)
    train(ours)
    train(gloo)
    assert_close(ours.weights(), gloo.weights())
    return ours


@pytest.mark.parametrize("name", OPTIONS)
def test_the_weights_match_gloos(ctx, name):
    ours = assert_like_gloo(ctx.comm, lambda training: training.run(12), **OPTIONS[name])
    assert ours.model._has_rebuilt_buckets
    assert ours.held_out_loss() < 1.1  # it begins at ln 4


def test_tied_frozen_empty_and_complex_parameters(ctx):
    assert_like_gloo(ctx.comm, lambda training: training.run(4), make=Oddities)


def test_the_weights_match_across_a_network(ctx):
    with ms.Comm(ctx.mpi, transport="proxy") as comm:
        assert_like_gloo(comm, lambda training: training.run(4))


@pytest.mark.parametrize("are_views", [False, True])
def test_gradients_accumulate_under_no_sync(ctx, are_views):
    def train(training):
        training.run(3, accumulated=3)
        if ctx.rank == 0:  # alone, so that an all-reduce would never end
            with training.model.no_sync():
                training.loss().backward()
        training.run(1)

    assert_like_gloo(ctx.comm, train, gradient_as_bucket_view=are_views)


def test_ranks_may_leave_different_parameters_unused(ctx):
    def train(training):
        for step in range(6):
            training.run(1, skips_middle=step % 3 in (ctx.rank, 2))

    assert_like_gloo(ctx.comm, train, find_unused_parameters=True)


@pytest.mark.parametrize("finder", ["find_unused_parameters", "static_graph"])
def test_ddp_may_skip_its_last_bucket(ctx, finder):
    options = {finder: True, "skip_all_reduce_unused_params": True}
    assert_like_gloo(ctx.comm, lambda training: training.run(4, skips_middle=True), **options)


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_dtypes_may_be_mixed(ctx, dtype, is_static):
    make = partial(Classifier, getattr(torch, dtype))
    ours, gloo = (Training(comm, make, static_graph=is_static).run(4) for comm in (ctx.comm, None))
    assert_close(ours.weights(), gloo.weights(), rtol=0, atol=2e-3)  # Gloo rounds twice


def test_a_state_may_serve_the_same_module_wrapped_anew(ctx):
    """A static graph's first step marks no bucket as the last, and here none is new either."""
    first = Training(ctx.comm, partial(Classifier, torch.float64), static_graph=True).run(1)
    module, state = first.model.module, first.state
    del first
    gc.collect()
    second = Training(None, lambda: module, static_graph=True)
    second.model.register_comm_hook(state, allreduce_hook)
    assert_close(*ctx.mpi.allgather(second.run(3).weights()), rtol=0, atol=0)


@pytest.mark.parametrize("are_views", [False, True])
@pytest.mark.parametrize("fewest", [0, 1, 3])
def test_a_rank_may_run_out_of_batches(ctx, fewest, are_views):
    def train(training):
        for short in range(ctx.size):
            with training.model.join():
                training.run(fewest if ctx.rank == short else 5)

    assert_like_gloo(ctx.comm, train, gradient_as_bucket_view=are_views)


JOINS = {
    "method": lambda model: model.join(divide_by_initial_world_size=False),
    "class": lambda model: Join([model], divide_by_initial_world_size=False),
}


@pytest.mark.parametrize("name", ["small-buckets", "bucket-views"])
@pytest.mark.parametrize("how", JOINS)
@pytest.mark.parametrize("fewest", [0, 1, 3])
def test_join_may_divide_by_the_ranks_that_have_batches(ctx, fewest, how, name):
    def train(training):
        for short in range(ctx.size):
            with JOINS[how](training.model):
                training.run(fewest if ctx.rank == short else 5, accumulated=1 + short)
        with training.model.join():  # and back to all the ranks
            training.run(1 + ctx.rank)

    assert_like_gloo(ctx.comm, train, **OPTIONS[name])


def test_a_join_of_two_models_divides_as_ddp_does(ctx):
    pairs = [(Training(comm), Training(comm, bucket_cap_mb=1)) for comm in (ctx.comm, None)]
    for one, other in pairs:
        with Join([one.model, other.model], divide_by_initial_world_size=False):
            for _ in range(2 + 2 * ctx.rank):
                one.run(1)
                other.run(1)
    for ours, gloo in zip(*pairs, strict=True):
        assert_close(ours.weights(), gloo.weights())


def test_a_wrapped_hook_divides_by_the_ranks_that_have_batches_too(ctx):
    def train(training):
        with JOINS["method"](training.model):
            training.run(2 + 2 * ctx.rank)

    assert_like_gloo(ctx.comm, train, hook=lambda state, bucket: allreduce_hook(state, bucket))


def test_two_models_share_a_comm_and_a_backward_pass(ctx):
    pairs = [(Training(comm), Training(comm, bucket_cap_mb=1)) for comm in (ctx.comm, None)]
    for one, other in pairs:
        for _ in range(4):
            (one.loss() * other.loss()).backward()
            one.optimizer.step()
            other.optimizer.step()
    for ours, gloo in zip(*pairs, strict=True):
        assert_close(ours.weights(), gloo.weights())


def test_torchs_wrapper_takes_the_hook(ctx):
    ours = Training(ctx.comm, hook=default_hooks.fp16_compress_wrapper(allreduce_hook))
    gloo = Training()
    gloo.model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    assert_close(ours.run(4).weights(), gloo.run(4).weights(), rtol=0, atol=1e-4)


WAITS = {
    "wait": lambda future: future.wait(),
    "then": lambda future: future.then(lambda done: done.value()).then(lambda _: None).wait(),
    "wait_all": lambda future: torch.futures.wait_all([future]),
    "polling": lambda future: wait_until(future.done),
}


@pytest.mark.parametrize("how", WAITS)
def test_a_wrapper_may_wait_for_the_future_at_once(ctx, how):
    def waiting_hook(state, bucket):
        WAITS[how](future := allreduce_hook(state, bucket))
        return future

    assert_like_gloo(ctx.comm, lambda training: training.run(4), hook=waiting_hook)


def test_a_wrapper_that_steps_the_optimizer_finds_the_averages_in_the_bucket(ctx):
    optimizer = as_functional_optim(torch.optim.SGD, lr=0.3)
    stepping = optimizer_overlap_hooks._OptimizerHookState(optimizer)
    hook = optimizer_overlap_hooks._hook_then_optimizer(allreduce_hook, stepping)
    ours, gloo = Training(ctx.comm, hook=hook), Training().run(4)
    for _ in range(4):
        ours.loss().backward()
        ours.model.zero_grad()
    assert_close(ours.weights(), gloo.weights())


@pytest.mark.parametrize("may_skip", [False, True])
def test_backward_waits_for_no_peer_before_its_last_bucket(ctx, may_skip):
    options = {"find_unused_parameters": True, "skip_all_reduce_unused_params": may_skip}

    def train(training):
        training.run(2)
        if ctx.rank == 0:
            training.model.module[0].bias.register_hook(lambda _: ctx.barrier())
        else:
            ctx.barrier()
        training.run(1)

    assert_like_gloo(ctx.comm, train, make=layers_in_order, **options)


@pytest.mark.parametrize("transport", ["shm", "proxy"])
def test_a_bucket_is_averaged_while_backward_goes_on(ctx, transport):
    results, averages, checks = {}, {}, []

    def watching_hook(state, bucket):
        index = bucket.index()
        averages[index] = sum(ctx.mpi.allgather(bucket.buffer().numpy())) / ctx.size
        future = allreduce_hook(state, bucket)
        future.then(lambda done: results.update({index: done.value()}))
        return future

    def hold_backward(_):
        wait_until(lambda: (results[0].numpy() == averages[0]).all())  # its buffer is persistent
        checks.append(sorted(averages))

    with ms.Comm(ctx.mpi, transport=transport) as comm:
        training = Training(comm, hook=watching_hook).run(2)
        averages.clear()
        training.model.module.first.bias.register_hook(hold_backward)
        training.run(1)
    assert checks == [[0]]
    assert len(averages) > 1


def test_each_bucket_has_one_request_and_all_end_with_the_model(ctx):
    context, indices = ctx.comm._context, set()

    def counting_hook(state, bucket):
        indices.add(bucket.index())
        return allreduce_hook(state, bucket)

    training = Training(ctx.comm, hook=counting_hook).run(2)
    made = context.collectives
    training.run(3)
    assert (context.collectives, len(context.requests)) == (made, len(indices))
    del training
    gc.collect()
    assert not context.requests
