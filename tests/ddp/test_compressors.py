"""Training with a compressor, and its residuals."""

from collections import Counter

import pytest
from harness.ddp_row import IS_RANK, ON_TORCH

import mpistream as ms
from mpistream.compression import BFloat16, Float16, Int8, OneBit, TopK

if IS_RANK:
    import torch
    from harness.training import Classifier, Oddities, Training
    from torch import nn
    from torch.testing import assert_close

pytestmark = [ON_TORCH, pytest.mark.usefixtures("group")]

COMPRESSORS = [Float16(), BFloat16(), Int8(), OneBit(), TopK(0.01)]
each_compressor = pytest.mark.parametrize(
    "compressor", COMPRESSORS, ids=lambda one: type(one).__name__
)
STEPS, LOSS = 100, 0.18  # as docs/pytorch.md states them


def residuals(training):
    return training.state.state_dict()["residuals"]


@each_compressor
def test_training_reaches_the_stated_loss(ctx, compressor):
    training = Training(ctx.comm, compressor=compressor, bucket_cap_mb=None).run(STEPS)
    assert training.held_out_loss() < LOSS
    assert_close(*ctx.mpi.allgather(training.weights()), rtol=0, atol=0)
    assert any(residual.any() for residual in residuals(training).values())


def test_top_k_needs_its_error_feedback(ctx):
    compressor = TopK(0.01, error_feedback=False)
    training = Training(ctx.comm, compressor=compressor, bucket_cap_mb=None).run(STEPS)
    assert training.held_out_loss() > 3 * LOSS
    assert not residuals(training)


def convolutions():
    layers = nn.Unflatten(1, (4, 2, 2)), nn.Conv2d(4, 8, 2, padding=1), nn.Conv2d(8, 4, 3)
    return nn.Sequential(*layers, nn.Flatten()).to(memory_format=torch.channels_last)


@pytest.mark.parametrize("model", ["classifier", "channels-last", "oddities"])
def test_no_gradient_is_lost_when_buckets_are_rebuilt(ctx, model):
    """For each element, what was applied and what the ranks still hold add up to the truth."""
    make = {"classifier": Classifier, "channels-last": convolutions, "oddities": Oddities}[model]
    ours, gloo = Training(ctx.comm, make, compressor=TopK(0.05)), Training(None, make)
    owed = Counter()
    for _ in range(4):
        for training, sign in ((gloo, 1), (ours, -1)):
            training.optimizer.zero_grad()
            training.loss().backward()
            for name, parameter in training.model.module.named_parameters():
                if (gradient := parameter.grad) is not None:
                    reals = torch.view_as_real(gradient) if gradient.is_complex() else gradient
                    owed[name] += sign * reals.float()
    assert ours.model._has_rebuilt_buckets
    first, second = ctx.mpi.allgather(residuals(ours))
    assert_close({name: (first[name] + second[name]) / 2 for name in first}, dict(owed))


@pytest.mark.parametrize("compressor", [None, *COMPRESSORS], ids=lambda one: type(one).__name__)
def test_one_ranks_overflow_makes_every_gradscaler_skip_one_step(ctx, compressor):
    training = Training(ctx.comm, compressor=compressor)
    scaler, scales = torch.amp.GradScaler("cpu", init_scale=8), []

    def overflow(gradient):
        is_due = ctx.rank == 1 and training.batches == 3
        return gradient.index_fill(0, torch.tensor(5), torch.inf) if is_due else gradient

    training.model.module.first.bias.register_hook(overflow)
    for _ in range(5):
        training.optimizer.zero_grad()
        scaler.scale(training.loss()).backward()
        scaler.step(training.optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    assert scales == [8, 8, 4, 4, 4]


def test_a_rank_that_has_run_out_of_batches_goes_on_sending_its_residuals(ctx):
    training = Training(ctx.comm, compressor=TopK(0.5))
    with training.model.join():
        training.run((2, 6)[ctx.rank], accumulated=2)
    has_residuals = any(residual.any() for residual in residuals(training).values())
    assert has_residuals == (ctx.rank == 1)


def test_sixteen_bit_buckets_are_compressed_too(ctx):
    training = Training(ctx.comm, lambda: Classifier(torch.bfloat16), compressor=Int8())
    assert training.run(12).held_out_loss() < 1.1
    assert residuals(training)["last.weight"].dtype == torch.float32


def test_ranks_must_agree_on_the_compressor(ctx):
    with pytest.raises(ms.MatchError, match="OneBit"):
        Training(ctx.comm, compressor=(Int8(), OneBit())[ctx.rank]).run(1)
