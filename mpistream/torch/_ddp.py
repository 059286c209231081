"""What the hook must know of its DDP model, which a bucket does not tell."""

import gc
import weakref

import torch
from torch.nn.parallel import DistributedDataParallel

from mpistream._base.errors import UsageError


class Model:
    def __init__(self, ddp: DistributedDataParallel) -> None:
        # The reference is weak, as DDP's reducer holds our state in C++, where gc sees no cycle.
        self._reference = weakref.ref(ddp)
        self._module = ddp.module
        self.parameters: dict[str, torch.Tensor] = dict(ddp.module.named_parameters())
        self.names = {id(parameter): name for name, parameter in self.parameters.items()}
        self._reduced: list[str] = []  # The parameters' names, in the reducer's order.
        self._uses_all = False

    @property
    def ddp(self) -> DistributedDataParallel:
        if (ddp := self._reference()) is None:  # The module has a new DDP wrapper.
            kind = DistributedDataParallel
            models = (each for each in gc.get_objects() if issubclass(type(each), kind))
            ddp = next((each for each in models if each.module is self._module), None)
            if ddp is None:
                raise UsageError("the HookState is another model's; make one for each")
            self._reference, self._reduced, self._uses_all = weakref.ref(ddp), [], False
        return ddp

    def calls_directly(self, hook: object) -> bool:
        return any(registered is hook for registered, _ in self.ddp._comm_hooks)

    def may_skip_buckets(self) -> bool:
        ddp = self.ddp
        finds_unused = ddp.find_unused_parameters or ddp.static_graph
        return bool(finds_unused and getattr(ddp, "skip_all_reduce_unused_params", False))

    def allows_joining(self) -> bool:
        """Whether the model has been in a Join. DDP keeps this set after the block has ended."""
        return bool(self.ddp._join_config.enable)

    def divides_by_active_ranks(self) -> bool:
        """DDP counts the active ranks only for the first model in a Join."""
        ddp = self.ddp
        is_counted = ddp._join_config.enable and ddp._join_config.is_first_joinable
        return bool(is_counted and not ddp._divide_by_initial_world_size)

    def may_drop_averages(self) -> bool:
        return bool(self.ddp.find_unused_parameters or self.ddp.static_graph) and not self._uses_all

    def dropped_averages(self) -> set[str]:
        """Returns the parameters that no rank used in this pass, whose `grad` DDP left alone."""
        unused = {name for name, count in self._users().items() if count == 0}
        # An existing `grad` is then a view of the bucket, and so gets its average.
        if self.ddp.gradient_as_bucket_view:
            return {name for name in unused if self.parameters[name].grad is None}
        return unused

    def check_skipped(self, sent: set[str]) -> None:
        """Raises if this rank skipped a bucket that another rank used in this pass.

        Each rank decides alone, so the other's all-reduce would pair with our next step's.
        """
        for name, count in self._users().items():
            if count and name not in sent:
                raise UsageError(
                    f"{name} has a gradient on some rank, but DDP skipped its bucket on this one; "
                    "make the model with skip_all_reduce_unused_params=False"
                )

    def _users(self) -> dict[str, int]:
        ddp = self.ddp
        if not self._reduced:
            buckets = ddp.reducer._get_zeros_like_grad_buckets()
            reduced = {id(parameter) for bucket in buckets for parameter in bucket.parameters()}
            self._reduced = [name for key, name in self.names.items() if key in reduced]
        users = ddp.reducer._get_local_used_map().tolist()  # DDP has summed it over the ranks.
        self._uses_all = ddp.static_graph and all(users)
        return dict(zip(self._reduced, users, strict=True))
