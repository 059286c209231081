"""The communication hook."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from mpistream._api.comm import Comm
from mpistream._api.matching import match
from mpistream._api.request import Request
from mpistream._base.errors import UsageError
from mpistream.compression import Compressor
from mpistream.torch import _backward, _checkpoints, _loss_scale
from mpistream.torch._ddp import Model
from mpistream.torch._feedback import Feedback, no_fates
from mpistream.torch._joining import Census, Tally, when_all_have_joined
from mpistream.torch._residuals import Residuals
from mpistream.torch._runners import Delivery, Runner, runner_on

T = TypeVar("T")

_CAPTURED = (
    "the hook cannot be captured in a CUDA graph, whose replays would apply gradients that were "
    "not averaged if a peer failed; capture the module with torch.cuda.make_graphed_callables, "
    "and then wrap it in DistributedDataParallel"
)


@dataclass(frozen=True)
class _Average:
    """A bucket's all-reduce. It has its own buffer, as Join and wrapping hooks replace DDP's."""

    buffer: torch.Tensor
    request: Request
    runner: Runner


@dataclass
class _Pass:
    """One backward pass, or a joined rank's imitation of one."""

    is_active: bool
    is_wrapped: bool
    factor: float  # It scales the averages if only the active ranks count.
    next_index: int = 0
    sent: set[str] = field(default_factory=set)


class HookState:
    """What `allreduce_hook` keeps for one DDP model: a matched all-reduce for each bucket.

    `comm` has the ranks of the model's process group. `compressor` is from `ms.compression`.
    """

    def __init__(
        self, model: DistributedDataParallel, comm: Comm, compressor: Compressor | None = None
    ) -> None:
        if not isinstance(model, DistributedDataParallel):
            raise UsageError(f"model must be a DistributedDataParallel, not {type(model).__name__}")
        if not isinstance(comm, Comm):
            raise UsageError(f"comm must be an mpistream Comm, not {type(comm).__name__}")
        if (ranks := model.process_group.size()) != comm.size:
            raise UsageError(f"the model's process group has {ranks} ranks, but comm {comm.size}")
        if getattr(model, "_use_python_reducer", False):
            raise UsageError("the hook needs buckets, which optimize_ddp='python_reducer' lacks")
        if not isinstance(compressor, Compressor | None):
            raise UsageError(
                f"compressor must be None or such as ms.compression.Int8(), not {compressor!r}"
            )
        self._model, self._comm, self._compressor = Model(model), comm, compressor
        self._residuals = Residuals(self._model.parameters)
        self._feedback: Feedback | None = None
        if compressor is not None and compressor.error_feedback:
            self._feedback = Feedback(self._model, self._residuals)
            when_all_have_joined(model, self._end_join)
        self._runners: dict[torch.device, Runner] = {}
        self._averages: dict[tuple[str, ...], _Average] = {}  # The key is the bucket's parameters.
        self._census: Census | None = None
        self._pass: _Pass | None = None

    def state_dict(self) -> dict[str, Any]:
        """A copy of this rank's residuals, under "residuals" and by their parameters' names."""
        self._flush()
        saved = _checkpoints.Saved(self._residuals.tensors, self._residuals.scale)
        return _checkpoints.encode(saved, self._comm.rank, self._comm.size)

    def load_state_dict(self, state_dict: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> None:
        """Restore this rank's residuals, before the first step or between two. It is local.

        To resume on another number of ranks, give every rank all the saved states.
        """
        self._flush()
        with torch.inference_mode(False):  # Inference tensors could not be written later.
            parameters, comm = self._model.parameters, self._comm
            saved = _checkpoints.decode(state_dict, parameters, comm.rank, comm.size)
            if saved.residuals and self._feedback is None:
                raise UsageError("the state has residuals, but this hook has no error feedback")
            self._residuals.replace(*saved)

    def __reduce__(self) -> NoReturn:
        raise UsageError("a hooked DDP model cannot be pickled or copied; use model.module")

    def _reduce(self, bucket: dist.GradBucket) -> torch.futures.Future:
        gradients, names = bucket.buffer(), self._names_in(bucket)
        if gradients.is_cuda and torch.cuda.is_current_stream_capturing():
            raise UsageError(_CAPTURED)
        current = self._pass = self._pass or self._begin_pass()
        is_new = names not in self._averages
        if is_new:
            self._flush()  # Nothing may be allocated or freed behind a wait.
            self._add_average(names, gradients)
        average = self._averages[names]
        if self._feedback:
            self._feedback.before_sending(names)
        current.sent.update(names)
        average.buffer.copy_(gradients)
        if current.is_wrapped:  # Torch's wrapping hooks read the bucket, and not the future.
            future = Delivery(average.buffer, current.factor, gradients)
            average.runner.run(average.request, future)
        else:
            future = Delivery(average.buffer, current.factor, average.buffer)
            average.runner.start(average.request, future)
        if is_new:
            self._flush()  # A GPU may have to load a kernel, which a blocked stream prevents.
        self._prepare_for_end(current, bucket)
        return future

    def _begin_pass(self) -> _Pass:
        model, is_active, factor = self._model, _backward.is_running(), 1.0
        loss_scale = _loss_scale.current() if self._feedback and is_active else None
        if model.divides_by_active_ranks() or (self._feedback and model.allows_joining()):
            active, loss_scale, _ = self._take_census(is_active, loss_scale)
            factor = self._comm.size / active if model.divides_by_active_ranks() else 1.0
        if self._feedback:
            self._feedback.begin_pass(loss_scale, factor, is_active=is_active)
        return _Pass(is_active, not model.calls_directly(allreduce_hook), factor)

    def _prepare_for_end(self, current: _Pass, bucket: dist.GradBucket) -> None:
        """Completes the futures before DDP blocks on them, after the last bucket that it passes.

        `is_last()` misses that bucket if DDP skips the true last one, and in the first step of a
        static graph, where every index is 0.
        """
        may_skip = current.is_active and self._model.may_skip_buckets()
        # With a static graph, a nested pass would run the callback too soon.
        if may_skip and not self._model.ddp.static_graph:
            _backward.at_end(partial(self._guarded, self._flush))
        elif may_skip or bucket.is_last() or bucket.index() < current.next_index:
            self._flush()
        else:
            current.next_index = bucket.index() + 1
            return
        if current.is_active:
            _backward.after_end(partial(self._guarded, self._end_pass))
        else:
            self._end_pass()

    def _end_pass(self) -> None:
        current, self._pass, model = self._pass, None, self._model
        if current is None:
            return
        if current.is_active and model.may_skip_buckets() and not model.ddp.static_graph:
            model.check_skipped(current.sent)
        if self._feedback:
            self._feedback.end_pass()

    def _take_census(self, is_active: bool, loss_scale: float | None) -> Tally:
        names = list(self._model.parameters) if self._feedback else []
        self._census = self._census or Census(self._comm, names)
        news = self._feedback.take_news() if self._feedback else no_fates()
        tally = self._census.take(is_active, loss_scale, news)
        if self._feedback:
            self._feedback.hear(tally.fates)
        return tally

    def _end_join(self) -> None:
        if self._census:
            self._guarded(partial(self._take_census, is_active=False, loss_scale=None))

    def _names_in(self, bucket: dist.GradBucket) -> tuple[str, ...]:
        try:
            return tuple(self._model.names[id(parameter)] for parameter in bucket.parameters())
        except KeyError:
            raise UsageError("the HookState is another model's; make one for each") from None

    def _add_average(self, names: tuple[str, ...], gradients: torch.Tensor) -> None:
        if gradients.is_sparse:
            raise UsageError(f"{names[0]} has a sparse gradient; make it with sparse=False")
        for outdated in [old for old in self._averages if not set(old).isdisjoint(names)]:
            self._averages.pop(outdated).request.free()
        device = gradients.device
        if device not in self._runners:
            self._runners[device] = runner_on(device)
        with torch.cuda.device(device) if gradients.is_cuda else nullcontext():
            buffer = self._comm.empty(len(gradients), gradients.dtype, like=gradients)
            request = self._comm.allreduce_init(
                buffer, buffer, op="avg", compressor=self._compressor
            )
            match(request)
        if request.residual is not None:
            self._residuals.move_into(request.residual, names)
        self._averages[names] = _Average(buffer, request, self._runners[device])

    def _flush(self) -> None:
        for runner in self._runners.values():
            runner.flush()

    @_backward.uncompiled
    def _guarded(self, call: Callable[[], T]) -> T:
        try:
            return call()
        except BaseException:
            self._abort()  # DDP cannot resume this step, so the other ranks must not wait for it.
            raise

    def _abort(self) -> None:
        for parameter in self._model.parameters.values():
            parameter.grad = None  # The program may catch the error, and step the optimizer anyway.
        census, self._census, self._pass = self._census, None, None
        while self._runners:
            self._runners.popitem()[1].abort()
        while self._averages:  # Peers may be waiting for a bucket that we have not started.
            self._averages.popitem()[1].request.free()
        if census:
            census.abort()


def allreduce_hook(state: HookState, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """For `model.register_comm_hook(state, allreduce_hook)`: averages a bucket over the ranks."""
    if not isinstance(state, HookState):
        raise UsageError(f"the hook's state must be a HookState, not {type(state).__name__}")
    return state._guarded(partial(state._reduce, bucket))
