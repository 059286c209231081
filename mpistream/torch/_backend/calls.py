"""Checks the arguments of torch's collectives, and turns each into a Call."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from mpistream._base.errors import UsageError
from mpistream.compression import Compressor
from mpistream.torch._backend import collectives
from mpistream.torch._backend.collectives import Reduction, Shares
from mpistream.torch._backend.engine import Call
from mpistream.torch._backend.staging import Staging
from mpistream.torch._backend.tensors import Blocks, as_list, check_alike, plain, plain_blocks

_FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
_COMPLEX = frozenset({torch.complex64, torch.complex128})
_INTEGERS = frozenset(
    getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
)
_BITS = _INTEGERS | {torch.bool}
_OPS = {  # Each of torch's has our name, and the dtypes on which it is defined.
    int(dist.ReduceOp.SUM): ("sum", _BITS | _FLOATS | _COMPLEX),
    int(dist.ReduceOp.PRODUCT): ("prod", _BITS | _FLOATS | _COMPLEX),
    int(dist.ReduceOp.AVG): ("avg", _INTEGERS | _FLOATS | _COMPLEX),
    int(dist.ReduceOp.MIN): ("min", _BITS | _FLOATS),
    int(dist.ReduceOp.MAX): ("max", _BITS | _FLOATS),
    int(dist.ReduceOp.BAND): ("band", _BITS),
    int(dist.ReduceOp.BOR): ("bor", _BITS),
    int(dist.ReduceOp.BXOR): ("bxor", _BITS),
    int(dist.ReduceOp.PREMUL_SUM): ("sum", _FLOATS | _COMPLEX),
}
_PREMUL_SUM = int(dist.ReduceOp.PREMUL_SUM)


def _reduction(opts: Any, dtype: torch.dtype) -> Reduction:
    """`opts` is one of torch's classes of options, a ReduceOp, or None."""
    op = dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)
    kind = getattr(op, "op", op)
    name, dtypes = _OPS.get(number := int(kind), ("", frozenset()))
    if dtype not in dtypes:
        raise UsageError(f"ReduceOp.{kind.name} is not defined on {dtype}")
    return Reduction(name, op.__getstate__()[1] if number == _PREMUL_SUM else None)


def together(calls: Sequence[Call]) -> Call:
    """Makes one call of several, which then need only one roll call."""
    if len(calls) == 1:
        return calls[0]
    if any(call.most for call in calls):
        raise UsageError("sparse tensors cannot be coalesced")
    results = [tensor for call in calls for tensor in call.results]
    if len({tensor.device for tensor in results}) > 1:
        raise UsageError("its tensors are on several devices")

    def body(staging: Staging) -> None:
        for call in calls:
            assert call.body is not None
            call.body(staging)

    template = " and ".join(str(call.name[0]) for call in calls) or "an empty coalesced call"
    name = (template, *(word for call in calls for word in call.name[1:]))
    return Call(name, body, results, [tensor for call in calls for tensor in call.inputs])


class Calls:
    def __init__(self, rank: int, size: int, compressor: Compressor | None) -> None:
        self._rank, self._size, self._compressor = rank, size, compressor

    def allreduce(self, tensor: Tensor, opts: Any) -> Call:
        if isinstance(tensor, Tensor) and tensor.is_sparse:
            return self._sparse_allreduce(tensor, opts)
        tensor = plain(tensor)
        reduction = _reduction(opts, dtype := tensor.dtype)
        may_compress = dtype in _FLOATS and reduction.op in ("sum", "avg")
        compressor = self._compressor if may_compress else None
        body = partial(
            collectives.allreduce, tensor=tensor, reduction=reduction, compressor=compressor
        )
        name = "all_reduce of {} x {} on {}, op={}", *_about(tensor), reduction.op
        return Call(name, body, [tensor])

    def reduce(self, tensor: Tensor, opts: Any, root: int) -> Call:
        tensor, root = plain(tensor), self.rank(root, "root")
        reduction = _reduction(opts, tensor.dtype)
        body = partial(collectives.reduce, tensor=tensor, reduction=reduction, root=root)
        name = "reduce of {} x {} on {}, op={}, root={}", *_about(tensor), reduction.op, root
        return Call(name, body, [tensor])

    def broadcast(self, tensor: Tensor, root: int) -> Call:
        tensor, root = plain(tensor), self.rank(root, "root")
        body = partial(collectives.broadcast, tensor=tensor, root=root)
        return Call(("broadcast of {} x {} on {}, root={}", *_about(tensor), root), body, [tensor])

    def allgather(self, blocks: Blocks, block: Tensor) -> Call:
        block = plain(block)
        blocks, lengths = self._blocks(blocks, block)
        body = partial(
            collectives.gather, block=block, blocks=blocks, longest=max(lengths), root=None
        )
        name = "all_gather of {} x {} on {} from each rank", *_about(block, lengths)
        return Call(name, body, as_list(blocks), [block])

    def reduce_scatter(self, block: Tensor, blocks: Blocks, opts: Any) -> Call:
        block = plain(block)
        blocks, lengths = self._blocks(blocks, block)
        reduction = _reduction(opts, block.dtype)
        body = partial(
            collectives.reduce_scatter,
            block=block,
            blocks=blocks,
            longest=max(lengths),
            reduction=reduction,
        )
        template = "reduce_scatter of {} x {} on {} for each rank, op={}"
        return Call(
            (template, *_about(block, lengths), reduction.op), body, [block], as_list(blocks)
        )

    def gather(self, blocks: "Blocks | None", block: Tensor, root: int) -> Call:
        block, root = plain(block), self.rank(root, "root")
        blocks = self._roots_blocks(blocks, block, root)
        body = partial(
            collectives.gather, block=block, blocks=blocks, longest=block.numel(), root=root
        )
        name = "gather of {} x {} on {} from each rank, root={}", *_about(block), root
        return Call(name, body, as_list(blocks), [block])

    def scatter(self, block: Tensor, blocks: "Blocks | None", root: int) -> Call:
        block, root = plain(block), self.rank(root, "root")
        blocks = self._roots_blocks(blocks, block, root)
        body = partial(collectives.scatter, block=block, blocks=blocks, root=root)
        name = "scatter of {} x {} on {} to each rank, root={}", *_about(block), root
        return Call(name, body, [block], as_list(blocks))

    def alltoall(
        self, output: Blocks, given: Blocks, splits: tuple[Sequence[int] | None, ...] = (None, None)
    ) -> Call:
        incoming, outgoing = map(self._shares, (output, given), splits)
        results, inputs = as_list(incoming.blocks), as_list(outgoing.blocks)
        for tensor in (*results, *inputs):
            check_alike(tensor, inputs[0])
        sides = incoming.lengths, outgoing.lengths
        most = [max(map(sum, sides)), max(map(max, sides))]
        body = partial(collectives.alltoall, outgoing=outgoing, incoming=incoming, most=most)
        return Call(("all_to_all of {} on {}", *_about(inputs[0])[1:]), body, results, inputs, most)

    def rank(self, rank: int, role: str) -> int:
        if not 0 <= rank < self._size:
            raise UsageError(f"{role} is rank {rank}, but the group has {self._size} ranks")
        return rank

    def _sparse_allreduce(self, tensor: Tensor, opts: Any) -> Call:
        reduction = _reduction(opts, tensor.dtype)
        if reduction.op != "sum" or reduction.factor is not None:
            raise UsageError("sparse tensors take only ReduceOp.SUM")
        most = [tensor._nnz()]
        template = "all_reduce of a sparse {} x {} on {}, with {} sparse axes"
        name = template, tuple(tensor.shape), *_about(tensor)[1:], tensor.sparse_dim()
        body = partial(collectives.sparse_sum, tensor=tensor, most=most)
        return Call(name, body, [tensor], most=most)

    def _blocks(self, blocks: Blocks, block: Tensor) -> tuple[Blocks, tuple[int, ...]]:
        blocks, lengths = plain_blocks(blocks, self._size, block)
        if (own := lengths[self._rank % len(lengths)]) != block.numel():
            raise UsageError(
                f"this rank's tensor has {block.numel()} elements, but its block among all "
                f"{self._size} ranks' has {own}"
            )
        return blocks, lengths

    def _roots_blocks(self, blocks: "Blocks | None", block: Tensor, root: int) -> "Blocks | None":
        if self._rank != root:
            return None
        blocks, lengths = self._blocks([] if blocks is None else blocks, block)
        if len(lengths) > 1:
            raise UsageError(f"the root's tensors must be of one length, not {list(lengths)}")
        return blocks

    def _shares(self, blocks: Blocks, splits: Sequence[int] | None) -> Shares:
        if not isinstance(blocks, Tensor):
            if len(blocks) != self._size:
                raise UsageError(f"a list has {len(blocks)} tensors for {self._size} ranks")
            blocks = [plain(block) for block in blocks]
            return Shares(blocks, [block.numel() for block in blocks])
        blocks = plain(blocks)
        rows, *row = blocks.shape or (1,)
        if not splits and rows % self._size:
            raise UsageError(f"a tensor's {rows} rows do not divide among {self._size} ranks")
        splits = list(map(int, splits or [rows // self._size] * self._size))
        if len(splits) != self._size or min(splits) < 0 or sum(splits) != rows:
            raise UsageError(f"{splits} does not split {rows} rows among {self._size} ranks")
        return Shares(blocks, [split * math.prod(row) for split in splits])


def _about(tensor: Tensor, lengths: tuple[int, ...] = ()) -> tuple[object, torch.dtype, str]:
    length = lengths if len(lengths) > 1 else tensor.numel()
    return length, tensor.dtype, "a GPU" if tensor.is_cuda else "the host"
