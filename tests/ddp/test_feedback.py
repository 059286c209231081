"""Error feedback loses nothing, whatever DDP or a GradScaler does with an average.

Each case keeps accounts. The gradients do not depend on the weights, so the mean of the ranks'
residuals must be the true averages of the steps that were taken, less what they applied.
"""

import contextlib

import pytest
from harness.ddp_row import IS_RANK, ON_TORCH

from mpistream.compression import Float16, Int8, OneBit, TopK

if IS_RANK:
    import torch
    from torch import nn
    from torch.amp import GradScaler
    from torch.nn.parallel import DistributedDataParallel
    from torch.testing import assert_close
    from torch.utils.checkpoint import checkpoint

    from mpistream.torch import HookState, allreduce_hook

    class Linear(nn.Module):
        """The loss is linear in the weights, so the inputs are their gradients."""

        def __init__(self):
            super().__init__()
            self.frozen = nn.Parameter(torch.zeros(3), requires_grad=False)
            for name in NAMES:
                self.register_parameter(name, nn.Parameter(torch.zeros(LENGTH)))

        def forward(self, gradients):
            return sum(getattr(self, name) @ gradient for name, gradient in gradients.items())


pytestmark = [ON_TORCH, pytest.mark.usefixtures("group")]

NAMES, LENGTH = "abc", 300
each_compressor = pytest.mark.parametrize(
    "compressor", [TopK(0.05), OneBit(), Int8(), Float16()], ids=lambda one: type(one).__name__
)


class Accounts:
    def __init__(self, ctx, compressor, **options):
        self.ctx, self.batches, self.module = ctx, 0, Linear()
        self.model = DistributedDataParallel(self.module, **{"bucket_cap_mb": 0.002} | options)
        self.state = HookState(self.model, ctx.comm, compressor)
        self.model.register_comm_hook(self.state, allreduce_hook)
        self.optimizer = self.optimizer_of(NAMES)
        self.due = {name: torch.zeros(LENGTH) for name in NAMES}

    def optimizer_of(self, names, **options):
        return torch.optim.SGD([getattr(self.module, name) for name in names], lr=1, **options)

    def loss(self, used=NAMES, overflows="", applied=NAMES, ranks=2):
        """Only rank 1 overflows. The gradients of `applied` are due, over that many ranks."""
        self.batches += 1
        generator = torch.Generator().manual_seed(100 * self.batches + self.ctx.rank)
        gradients = {name: torch.randn(LENGTH, generator=generator) for name in used}
        for name in set(used) & set(applied):
            self.due[name] += gradients[name] / ranks
        for name in overflows if self.ctx.rank == 1 else "":
            gradients[name][7] = torch.inf
        return self.model(gradients)

    def step(self, scaler=None, overflows="", **arguments):
        scaler = scaler or GradScaler("cpu", enabled=False)
        self.optimizer.zero_grad()
        applied = "" if overflows else NAMES
        scaler.scale(self.loss(overflows=overflows, applied=applied, **arguments)).backward()
        scaler.step(self.optimizer)
        scaler.update()

    def held(self):
        saved = self.state.state_dict()
        return {name: residual / saved["scale"] for name, residual in saved["residuals"].items()}

    def check(self):
        held, due = self.ctx.mpi.allgather(self.held()), self.ctx.mpi.allgather(self.due)
        for name in NAMES:
            applied = -getattr(self.module, name).detach()
            owed = (held[0][name] + held[1][name]) / 2
            assert_close(applied + owed, due[0][name] + due[1][name], rtol=0, atol=2e-5)


def growing_scaler():
    return GradScaler("cpu", init_scale=8, growth_interval=2)


@each_compressor
@pytest.mark.parametrize("option", [None, "static_graph", "gradient_as_bucket_view"])
def test_a_gradscaler_may_change_its_scale_and_skip_steps(ctx, compressor, option):
    accounts = Accounts(ctx, compressor, **{option: True} if option else {})
    scaler, scales = growing_scaler(), set()
    for overflows in ["b", "", "", "", "a", "c", "", "", "", "abc"]:
        accounts.step(scaler, overflows)
        accounts.check()
        scales.add(scaler.get_scale())
    assert len(scales) > 2


def test_scaled_training_has_the_bits_of_plain_training_on_the_batches_that_it_took(ctx):
    scaled, plain = (Accounts(ctx, TopK(0.05)) for _ in range(2))
    scaler = growing_scaler()
    for overflows in ["", "", "", "a", "", "", "c", ""]:
        scaled.step(scaler, overflows)
        if overflows:
            plain.batches += 1
        else:
            plain.step()
    assert_close(scaled.module.state_dict(), plain.module.state_dict(), rtol=0, atol=0)


def test_the_user_may_set_the_scale_change_the_scaler_or_do_without(ctx):
    accounts, scaler = Accounts(ctx, TopK(0.05)), growing_scaler()
    accounts.step()
    accounts.step(scaler)
    scaler.update(1000.0)
    for each in (scaler, GradScaler("cpu", init_scale=3), None, scaler):
        accounts.step(each)
        accounts.check()


@pytest.mark.parametrize("syncs", [False, True])
def test_a_skipped_step_takes_all_its_micro_batches_with_it(ctx, syncs):
    accounts, scaler = Accounts(ctx, TopK(0.05)), growing_scaler()
    for overflowing in (2, None, 0, None, None, 1, 2):
        accounts.optimizer.zero_grad()
        for part in range(3):
            with contextlib.nullcontext() if syncs or part == 2 else accounts.model.no_sync():
                applied = NAMES if overflowing is None else ""
                loss = accounts.loss(overflows="b" * (part == overflowing), applied=applied)
                scaler.scale(loss).backward()
        scaler.step(accounts.optimizer)
        scaler.update()
        accounts.check()


def test_one_optimizer_may_skip_while_another_steps(ctx):
    accounts, scaler = Accounts(ctx, TopK(0.05)), growing_scaler()
    optimizers = accounts.optimizer_of("a"), accounts.optimizer_of("bc", fused=True)
    for overflows, applied in [("", "abc"), ("a", "bc"), ("", "abc"), ("b", "a"), ("", "abc")]:
        accounts.module.zero_grad()
        scaler.scale(accounts.loss(overflows=overflows, applied=applied)).backward()
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()
        accounts.check()


def test_an_infinity_in_another_model_skips_this_ones_step_too(ctx):
    one, other, scaler = Accounts(ctx, TopK(0.05)), Accounts(ctx, OneBit()), growing_scaler()
    optimizer = torch.optim.SGD([*one.module.parameters(), *other.module.parameters()], lr=1)
    for overflows in ["", "", "a", ""]:
        optimizer.zero_grad()
        applied = "" if overflows else NAMES
        losses = one.loss(applied=applied), other.loss(overflows=overflows, applied=applied)
        torch.autograd.backward(scaler.scale(losses))
        scaler.step(optimizer)
        scaler.update()
        one.check()
        other.check()


def test_a_model_without_a_scaler_ignores_that_of_another(ctx):
    scaled, plain, scaler = Accounts(ctx, Int8()), Accounts(ctx, TopK(0.05)), growing_scaler()
    for overflows in ["", "", "a", ""]:
        scaled.step(scaler, overflows)
        plain.step()
    scaled.check()
    plain.check()


def test_a_program_may_unscale_and_skip_the_step_itself(ctx):
    accounts, scaler = Accounts(ctx, TopK(0.05)), growing_scaler()
    for overflows in ["", "", "a", ""]:
        accounts.optimizer.zero_grad()
        loss = accounts.loss(overflows=overflows, applied="" if overflows else NAMES)
        scaler.scale(outputs=loss).backward()
        scaler.unscale_(accounts.optimizer)
        if nn.utils.clip_grad_norm_(accounts.module.parameters(), 1e9).isfinite():
            scaler.step(accounts.optimizer)
        scaler.update()
        accounts.check()


def test_the_whole_step_may_be_compiled(ctx):
    accounts, scaler = Accounts(ctx, TopK(0.05)), growing_scaler()

    @torch.compile(backend="eager")
    def finish(loss):
        scaler.scale(loss).backward()
        scaler.step(accounts.optimizer)
        scaler.update()

    for overflows in ["", "", "", "a", ""]:
        accounts.optimizer.zero_grad()
        finish(accounts.loss(overflows=overflows, applied="" if overflows else NAMES))
        accounts.check()


def test_the_scale_reaches_a_reentrant_backward_pass(ctx):
    accounts, scaler = Accounts(ctx, TopK(0.05)), growing_scaler()
    forward, anchor = accounts.module.forward, torch.zeros((), requires_grad=True)

    def in_parts(gradients):
        def part(name):
            return checkpoint(
                lambda x: x + forward({name: gradients[name]}), anchor, use_reentrant=True
            )

        return sum(map(part, gradients))

    accounts.module.forward = in_parts
    for overflows in ["", "", "", "a", ""]:
        accounts.step(scaler, overflows)
        accounts.check()


USES = [("abc", "abc"), ("ac", "ac"), ("a", "b"), ("abc", "c"), ("c", "c"), ("c", "c"), ("ab", "a")]


@each_compressor
@pytest.mark.parametrize("are_views", [False, True])
@pytest.mark.parametrize("keeps_grads", [False, True])
def test_a_parameter_that_no_rank_uses_loses_nothing(ctx, compressor, are_views, keeps_grads):
    options = {"find_unused_parameters": True, "gradient_as_bucket_view": are_views}
    accounts = Accounts(ctx, compressor, **options)
    for used in USES:
        accounts.optimizer.zero_grad(set_to_none=not keeps_grads)
        accounts.loss(used[ctx.rank]).backward()
        accounts.optimizer.step()
        accounts.check()


@pytest.mark.parametrize("syncs", [False, True])
def test_a_parameter_may_be_unused_in_some_micro_batches(ctx, syncs):
    accounts = Accounts(ctx, OneBit(), find_unused_parameters=True)
    for first, second in USES:
        accounts.optimizer.zero_grad()
        with contextlib.nullcontext() if syncs else accounts.model.no_sync():
            accounts.loss(first).backward()
        accounts.loss(second).backward()
        accounts.optimizer.step()
        accounts.check()


@pytest.mark.parametrize("may_skip", [False, True])
def test_parameters_may_be_unused_under_a_gradscaler(ctx, may_skip):
    options = {"find_unused_parameters": True, "skip_all_reduce_unused_params": may_skip}
    accounts, scaler = Accounts(ctx, OneBit(), **options), growing_scaler()
    for used, overflows in [("abc", ""), ("c", ""), ("a", "a"), ("b", ""), ("c", ""), ("abc", "")]:
        accounts.step(scaler, overflows, used=used)
        accounts.check()


def test_a_static_graph_keeps_the_residual_of_what_it_never_uses(ctx):
    first = Accounts(ctx, TopK(0.05))
    first.step()
    second = Accounts(ctx, TopK(0.5), static_graph=True)
    second.state.load_state_dict(first.state.state_dict())
    for _ in range(3):
        second.step(used="ac")
    assert_close(second.held()["b"], first.held()["b"], rtol=0, atol=0)


@each_compressor
@pytest.mark.parametrize("by_all", [False, True])
@pytest.mark.parametrize("last", ["", "b"])
def test_a_rank_that_has_joined_follows_the_others_scaler(ctx, compressor, by_all, last):
    accounts, scaler = Accounts(ctx, compressor), growing_scaler()
    with accounts.model.join(divide_by_initial_world_size=by_all):
        accounts.step(scaler)
        for overflows in ["", "a", "", "", "", last] * ctx.rank:
            accounts.step(scaler, overflows, ranks=2 if by_all else 1)
    accounts.check()


def test_a_rank_that_has_joined_keeps_what_the_others_do_not_use(ctx):
    accounts = Accounts(ctx, TopK(0.2), find_unused_parameters=True)
    with accounts.model.join():
        for used in ["abc", "a", *["a", "ac", "a"] * ctx.rank]:
            accounts.step(used=used)
    accounts.check()
