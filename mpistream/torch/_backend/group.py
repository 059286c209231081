"""The process group, whose methods torch calls from Python and from C++."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import timedelta
from functools import wraps
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd import profiler

from mpistream._api.comm import Comm
from mpistream._api.stats import Stats
from mpistream._base.errors import Error, UsageError
from mpistream._runtime import lifetime
from mpistream._runtime.waiting import in_background
from mpistream.compression import Compressor
from mpistream.torch import _backward
from mpistream.torch._backend import monitored
from mpistream.torch._backend.calls import Calls, together
from mpistream.torch._backend.engine import Call
from mpistream.torch._backend.message_work import MessageWork
from mpistream.torch._backend.resources import Resources, open_groups
from mpistream.torch._backend.tensors import HOST, only, plain, refuse_capture
from mpistream.torch._backend.work import Work

NAME = "mpistream"

Tensors = Sequence[torch.Tensor]

_UNWATCHED = nullcontext()


def _entry(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Marks a method at which torch enters, and names it for torch's profiler."""

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def enter(group: "Group", *arguments: Any, **keywords: Any) -> Any:
            is_watched = profiler._is_profiler_enabled
            try:
                with profiler.record_function(f"{NAME}:{name}") if is_watched else _UNWATCHED:
                    return method(group, *arguments, **keywords)
            except Error as error:
                raise group._resources.health.report(error) from None

        return _backward.uncompiled(enter)

    return decorate


def _collective(name: str) -> Callable[[Callable[..., Call]], Callable[..., Work]]:
    """The method returns a Call. Its last argument is torch's options, if there are any."""

    def decorate(method: Callable[..., Call]) -> Callable[..., Work]:
        @_entry(name)
        @wraps(method)
        def start(group: "Group", *arguments: Any, **keywords: Any) -> Work:
            try:
                call = method(group, *arguments, **keywords)
            except Exception as cause:
                error = UsageError(f"{name}: {cause}")
                group._engine.refuse(error)
                raise error from None
            options = keywords.get("opts", arguments[-1] if arguments else None)
            tensors = call.results or call.inputs
            device = tensors[0].device if tensors else HOST
            return group._engine.start(call, device, getattr(options, "asyncOp", True))

        return start

    return decorate


def _root(opts: Any) -> int:
    """Torch's shorter overloads pass the root in place of the options."""
    return int(getattr(opts, "rootRank", opts or 0))


def _blocks(lists: Any) -> Any:
    """Unwraps `[[a, b]]`. The shorter overloads pass `[a, b]`, and a rank that has none `[]`."""
    return only(lists) if lists and not isinstance(lists[0], Tensor) else lists


class Group(dist.ProcessGroup):  # type: ignore[misc]
    """It owns `comm`. The constructor is collective."""

    # Torch asks these of the back end of a device, for which the group stands in.
    supports_splitting = supports_coalescing = supports_time_estimate = False

    def __init__(
        self, comm: Comm, name: str, timeout: timedelta, compressor: Compressor | None
    ) -> None:
        super().__init__(comm.rank, comm.size)
        self._comm, self._name, self._description = comm, name, "undefined"
        self._resources = Resources(comm, timeout)
        self._engine, self._messages = self._resources.engine, self._resources.messages
        self._calls = Calls(comm.rank, comm.size, compressor)

    def stats(self) -> Stats:
        """What this group has sent, received and waited for, as by `Comm.stats`."""
        return self._comm.stats()

    @_collective("all_reduce")
    def allreduce(self, tensors: Tensors, opts: Any = None, op: Any = None) -> Call:
        return self._calls.allreduce(only(tensors), opts if op is None else op)

    @_collective("all_reduce")
    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Call:
        return together([self._calls.allreduce(tensor, opts) for tensor in tensors])

    @_collective("reduce")
    def reduce(self, tensors: Tensors, opts: Any = None, op: Any = None) -> Call:
        how = op if isinstance(opts, int) else opts
        return self._calls.reduce(only(tensors), how, _root(opts))

    @_collective("broadcast")
    def broadcast(self, tensors: Tensors, opts: Any = None, root: int | None = None) -> Call:
        return self._calls.broadcast(only(tensors), _root(opts if root is None else root))

    @_collective("all_gather")
    def allgather(self, outputs: Any, inputs: Tensors, opts: Any = None) -> Call:
        return self._calls.allgather(_blocks(outputs), only(inputs))

    @_collective("all_gather")
    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Call:
        return self._calls.allgather(output, tensor)

    @_collective("all_gather")
    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Call:
        return together(
            [self._calls.allgather(*pair) for pair in zip(outputs, inputs, strict=True)]
        )

    @_collective("all_gather")
    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Call:
        """`outputs` has a list for each rank, with a tensor for each input."""
        pairs = zip(zip(*outputs, strict=True), inputs, strict=True)
        return together([self._calls.allgather(*pair) for pair in pairs])

    @_collective("reduce_scatter")
    def reduce_scatter(self, outputs: Tensors, inputs: Any, opts: Any = None) -> Call:
        return self._calls.reduce_scatter(only(outputs), _blocks(inputs), opts)

    @_collective("reduce_scatter")
    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Call:
        return self._calls.reduce_scatter(output, tensor, opts)

    @_collective("reduce_scatter")
    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Call:
        pairs = zip(outputs, inputs, strict=True)
        return together([self._calls.reduce_scatter(*pair, opts) for pair in pairs])

    @_collective("gather")
    def gather(self, outputs: Any, inputs: Tensors, opts: Any = None) -> Call:
        return self._calls.gather(_blocks(outputs), only(inputs), _root(opts))

    @_collective("gather")
    def gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Call:
        return self._calls.gather(output, tensor, _root(opts))

    @_collective("scatter")
    def scatter(self, outputs: Tensors, inputs: Any, opts: Any = None) -> Call:
        return self._calls.scatter(only(outputs), _blocks(inputs), _root(opts))

    @_collective("all_to_all")
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Call:
        return self._calls.alltoall(outputs, inputs)

    @_collective("all_to_all")
    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_splits: Sequence[int] | None,
        input_splits: Sequence[int] | None,
        opts: Any = None,
    ) -> Call:
        return self._calls.alltoall(output, tensor, (output_splits, input_splits))

    @_collective("barrier")
    def barrier(self, opts: Any = None) -> Call:
        seconds = getattr(opts, "timeout", timedelta()).total_seconds()  # It is below 0 if unset.
        return Call(("barrier",), timeout=seconds if seconds > 0 else None)

    # These are the names that older releases of torch call.
    _allgather_base, _reduce_scatter_base = all_gather_single, reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base, gather_into_tensor = all_to_all_single, gather_single

    @_entry("send")
    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._post(tensors, self._calls.rank(peer, "dst"), tag, is_send=True)

    @_entry("recv")
    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._post(tensors, self._calls.rank(peer, "src"), tag, is_send=False)

    @_entry("recv")
    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self._post(tensors, None, tag, is_send=False)

    @_entry("monitored_barrier")
    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        health = self._resources.health
        seconds = health.timeout if timeout is None else timeout.total_seconds()
        monitored.barrier(self._messages, health, self.rank(), self.size(), seconds, wait_all_ranks)

    @_entry("set_timeout")
    def set_timeout(self, timeout: timedelta) -> None:
        self._resources.health.set_timeout(timeout.total_seconds())
        self._engine.renew_queue()

    @_entry("shutdown")
    def shutdown(self) -> None:
        self._resources.close("has been destroyed")

    def abort(self) -> None:
        self._resources.close("has been aborted", is_abrupt=True)

    @lifetime.finalizer
    def __del__(self) -> None:
        """Older releases destroy a group by dropping it. This may be on any of its own threads."""
        if (resources := getattr(self, "_resources", None)) in open_groups:
            in_background(lambda: resources.close("has been destroyed"))

    def getBackendName(self) -> str:
        return NAME

    name = _get_backend_name = getBackendName

    @property
    def group_name(self) -> str:
        return self._name

    @property
    def group_desc(self) -> str:
        return self._description

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    @property
    def _device_types(self) -> list[torch.device]:
        return [HOST, torch.device("cuda")]

    def _get_backend(self, device: torch.device) -> "Group":
        return self

    def _post(self, tensors: Tensors, peer: int | None, tag: int, is_send: bool) -> Work:
        tensor = plain(only(tensors))
        if tensor.is_cuda:
            refuse_capture()
        if tag < 0:
            raise UsageError(f"a tag must be 0 or more, not {tag}")
        return MessageWork(self._messages, self._messages.post(tensor, peer, tag, is_send), tensor)
