"""Saving the residuals, and resuming from them."""

import io

import pytest
from harness.ddp_row import IS_RANK, ON_TORCH

import mpistream as ms
from mpistream.compression import Int8, OneBit, TopK

if IS_RANK:
    import torch
    from harness.training import Training
    from torch.testing import assert_close

pytestmark = [ON_TORCH, pytest.mark.usefixtures("group")]


def residuals(training):
    return training.state.state_dict()["residuals"]


def sent_by(ctx, state, scale=None):
    """By a step that has no gradients of its own, and keeps nothing back. It is unscaled."""
    training = Training(ctx.comm, compressor=TopK(1))
    training.state.load_state_dict(state)
    scaler = torch.amp.GradScaler("cpu", init_scale=scale or 1, enabled=scale is not None)
    scaler.scale(0 * training.loss()).backward()
    scaler.unscale_(training.optimizer)
    return {name: weight.grad for name, weight in training.model.module.named_parameters()}


def mean_of(states, scale=1):
    return {
        name: sum(state["residuals"][name] for state in states) / len(states) / scale
        for name in states[0]["residuals"]
    }


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("steps_before", [0, 1, 3])
def test_a_checkpoint_resumes_bit_for_bit(ctx, steps_before):
    # DDP never rebuilds these buckets, so that both runs choose among the same elements.
    options = {"compressor": TopK(0.05), "find_unused_parameters": True}
    whole = Training(ctx.comm, **options).run(4)
    weights, state = through_a_file([whole.weights(), whole.state.state_dict()])
    resumed = Training(ctx.comm, **options).run(steps_before)
    resumed.model.module.load_state_dict(weights)
    resumed.state.load_state_dict(state)
    resumed.batches = whole.batches
    assert_close(resumed.run(3).weights(), whole.run(3).weights(), rtol=0, atol=0)


def test_a_state_suits_any_layout_of_buckets(ctx):
    saved = Training(ctx.comm, compressor=OneBit()).run(3).state.state_dict()
    other = Training(ctx.comm, compressor=TopK(1), bucket_cap_mb=None)
    with torch.inference_mode():
        other.state.load_state_dict(saved)
    other.state.load_state_dict(saved)
    assert_close(residuals(other), saved["residuals"], rtol=0, atol=0)
    (0 * other.loss()).backward()  # which sends the residuals, and nothing else
    first, second = ctx.mpi.allgather(saved["residuals"])
    for name, parameter in other.model.module.named_parameters():
        assert_close(parameter.grad, (first[name] + second[name]) / 2)


def test_a_wrong_state_is_refused_and_changes_nothing(ctx):
    training = Training(ctx.comm, compressor=Int8()).run(2)
    saved = training.state.state_dict()
    mistakes = {
        "takes what a HookState": training.weights(),
        "format 3": saved | {"format": 3},
        "scale must be a positive": saved | {"scale": -1.0},
        "each rank of one job once, but this has those of none": [],
        "each rank of one job once, but this has those of rank . of 2$": [saved],
        "rank . of 2, rank . of 2": [saved, saved],
        "no dictionary": {"format": 1},
        "each rank must save and load its own": ctx.mpi.allgather(saved)[ctx.right],
        "'lost', which the model lacks": saved | {"residuals": {"lost": torch.ones(1)}},
        r"last.bias must be .* \[4\]": saved | {"residuals": {"last.bias": torch.ones(1)}},
        "last.bias must be floats": saved | {"residuals": {"last.bias": torch.ones(4).to_sparse()}},
    }
    for cause, state in mistakes.items():
        with pytest.raises(ms.UsageError, match=cause):
            training.state.load_state_dict(state)
    assert_close(residuals(training), saved["residuals"], rtol=0, atol=0)
    with pytest.raises(ms.UsageError, match="no error feedback"):
        Training(ctx.comm).state.load_state_dict(saved)
    with pytest.raises(ms.UsageError, match=r"such as ms\.compression\.Int8\(\)"):
        Training(ctx.comm, compressor=Int8)


def scaled_state(ctx):
    """Its residuals are from a scale of 8, which the scaler has since doubled."""
    training = Training(ctx.comm, compressor=TopK(0.05))
    scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=1)
    return training.run_scaled(scaler, 2).state.state_dict()


@pytest.mark.parametrize("scale", [None, 8, 16, 1024])
def test_a_state_resumes_under_any_loss_scale(ctx, scale):
    state = through_a_file(scaled_state(ctx))
    assert_close(sent_by(ctx, state, scale), mean_of(ctx.mpi.allgather(state), 8))


@pytest.mark.parametrize("scale", [None, 16])
def test_format_1_is_in_the_units_of_the_next_step(ctx, scale):
    values = {"last.bias": torch.arange(4.0) + ctx.rank}
    state = {"format": 1, "owner": f"rank {ctx.rank} of 2", "residuals": values}
    sent = sent_by(ctx, through_a_file(state), scale)
    assert_close(sent.pop("last.bias"), (torch.arange(4.0) + 0.5) / (scale or 1))
    assert not any(gradient.any() for gradient in sent.values())


def test_residuals_that_the_user_has_rescaled_are_not_rescaled_again(ctx):
    state = scaled_state(ctx)
    expected = mean_of(ctx.mpi.allgather(state), 8)
    for residual in state["residuals"].values():
        residual *= 2
    assert_close(sent_by(ctx, state, 16), expected)


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_states_of_another_number_of_ranks_lose_nothing(ctx, ranks):
    first, second = ctx.mpi.allgather(scaled_state(ctx))
    states = [
        (first, second)[rank % 2] | {"owner": f"rank {rank} of {ranks}"} for rank in range(ranks)
    ]
    assert_close(sent_by(ctx, reversed(states), 32), mean_of(states, 8))


def test_among_the_states_of_as_many_ranks_each_takes_its_own(ctx):
    state, training = scaled_state(ctx), Training(ctx.comm, compressor=Int8())
    training.state.load_state_dict(ctx.mpi.allgather(state))
    assert_close(residuals(training), state["residuals"], rtol=0, atol=0)
