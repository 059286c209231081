"""Passes tensors through a staging buffer, a piece at a time. The arguments have been checked."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, cast

import torch
from torch import Tensor

from mpistream._api.alltoallv_request import AlltoallvRequest
from mpistream._api.comm import Comm
from mpistream._api.request import Request
from mpistream._base.errors import MatchError, UsageError
from mpistream.compression import Compressor
from mpistream.torch._backend.staging import Staging
from mpistream.torch._backend.tensors import Blocks, Flat, pieces


class Reduction(NamedTuple):
    op: str
    factor: "float | Tensor | None" = None  # Each rank multiplies its terms by it.


def _allreduce(
    comm: Comm, _: Tensor, own: Tensor, op: str, compressor: Compressor | None
) -> Request:
    return comm.allreduce_init(own, own, op, compressor=compressor)


def _reduce(comm: Comm, _: Tensor, own: Tensor, op: str, root: int) -> Request:
    return comm.reduce_init(own, own, op, root)


def _reduce_scatter(comm: Comm, matrix: Tensor, own: Tensor, op: str) -> Request:
    return comm.reduce_scatter_init(matrix, own, op)


def _broadcast(comm: Comm, _: Tensor, own: Tensor, root: int) -> Request:
    return comm.bcast_init(own.view(torch.uint8), root)


def _allgather(comm: Comm, matrix: Tensor, own: Tensor) -> Request:
    return comm.allgather_init(own.view(torch.uint8), matrix.view(torch.uint8))


def _gather(comm: Comm, matrix: Tensor, own: Tensor, root: int) -> Request:
    return comm.gather_init(own.view(torch.uint8), matrix.view(torch.uint8), root)


def _scatter(comm: Comm, matrix: Tensor, own: Tensor, root: int) -> Request:
    return comm.scatter_init(matrix.view(torch.uint8), own.view(torch.uint8), root)


def _alltoallv(comm: Comm, _: Tensor, own: Tensor) -> Request:
    return comm.alltoallv_init(*own.chunk(2))


def _part(vector: Tensor, piece: slice) -> Tensor:
    """Slicing takes as long as a small message, so it is spared where it can be."""
    return vector if piece.start == 0 and piece.stop >= vector.shape[0] else vector[piece]


def put(row: Tensor, vector: Tensor, piece: slice) -> None:
    """Copies a piece of the vector to the front of the row. The vector may end sooner."""
    part = _part(vector, piece)
    _part(row, slice(0, part.shape[0])).copy_(part)


def take(row: Tensor, vector: Tensor, piece: slice) -> None:
    """Reverses `put`."""
    part = _part(vector, piece)
    part.copy_(_part(row, slice(0, part.shape[0])))


def _put_rows(matrix: Tensor, rows: Blocks, piece: slice) -> None:
    if isinstance(rows, Tensor):
        matrix[:, : piece.stop - piece.start].copy_(rows[:, piece])
        return
    for row, vector in zip(matrix.unbind(), rows, strict=True):
        put(row, vector, piece)


def _take_rows(matrix: Tensor, rows: Blocks, piece: slice) -> None:
    if isinstance(rows, Tensor):
        rows[:, piece].copy_(matrix[:, : piece.stop - piece.start])
        return
    for row, vector in zip(matrix.unbind(), rows, strict=True):
        take(row, vector, piece)


def _scale(terms: Tensor, reduction: Reduction) -> None:
    if reduction.factor is not None:
        terms.mul_(reduction.factor)


def allreduce(
    staging: Staging, tensor: Tensor, reduction: Reduction, compressor: Compressor | None
) -> None:
    with Flat() as flat:
        vector, dtype = flat.vector(tensor, is_written=True), tensor.dtype
        for piece in pieces(vector.shape[0], staging.longest_row(dtype)):
            length = piece.stop - piece.start
            if compressor is None:  # Padding would change a compressor's scales and choices.
                length = staging.padded(dtype, length)
            slot = staging.slot(_allreduce, dtype, 1, length, reduction.op, compressor)
            put(slot.own, vector, piece)
            _scale(slot.own, reduction)
            staging.run(slot.request)
            take(slot.own, vector, piece)


def reduce(staging: Staging, tensor: Tensor, reduction: Reduction, root: int) -> None:
    with Flat() as flat:
        is_root, dtype = staging.rank == root, tensor.dtype
        vector = flat.vector(tensor, is_written=is_root)
        for piece in pieces(vector.shape[0], staging.longest_row(dtype)):
            length = staging.padded(dtype, piece.stop - piece.start)
            slot = staging.slot(_reduce, dtype, 1, length, reduction.op, root)
            put(slot.own, vector, piece)
            _scale(slot.own, reduction)
            staging.run(slot.request)
            if is_root:
                take(slot.own, vector, piece)


def broadcast(staging: Staging, tensor: Tensor, root: int) -> None:
    with Flat() as flat:
        is_root, dtype = staging.rank == root, tensor.dtype
        vector = flat.vector(tensor, is_written=not is_root)
        for piece in pieces(vector.shape[0], staging.longest_row(dtype)):
            length = staging.padded(dtype, piece.stop - piece.start)
            slot = staging.slot(_broadcast, dtype, 1, length, root)
            if is_root:
                put(slot.own, vector, piece)
            staging.run(slot.request)
            if not is_root:
                take(slot.own, vector, piece)


def gather(
    staging: Staging, block: Tensor, blocks: "Blocks | None", longest: int, root: int | None
) -> None:
    """Without a root it is an all-gather. `longest` is the length of the longest block."""
    init, arguments = (_allgather, ()) if root is None else (_gather, (root,))
    with Flat() as flat:
        vector, dtype, ranks = flat.vector(block), block.dtype, staging.size
        rows = None if blocks is None else flat.rows(blocks, ranks, is_written=True)
        for piece in pieces(longest, staging.longest_row(dtype, ranks)):
            length = staging.padded(dtype, piece.stop - piece.start)
            slot = staging.slot(init, dtype, ranks, length, *arguments)
            put(slot.own, vector, piece)
            staging.run(slot.request)
            if rows is not None:
                _take_rows(slot.matrix, rows, piece)


def scatter(staging: Staging, block: Tensor, blocks: "Blocks | None", root: int) -> None:
    with Flat() as flat:
        vector, dtype, ranks = flat.vector(block, is_written=True), block.dtype, staging.size
        rows = None if blocks is None else flat.rows(blocks, ranks)
        for piece in pieces(vector.shape[0], staging.longest_row(dtype, ranks)):
            length = staging.padded(dtype, piece.stop - piece.start)
            slot = staging.slot(_scatter, dtype, ranks, length, root)
            if rows is not None:
                _put_rows(slot.matrix, rows, piece)
            staging.run(slot.request)
            take(slot.own, vector, piece)


def reduce_scatter(
    staging: Staging, block: Tensor, blocks: Blocks, longest: int, reduction: Reduction
) -> None:
    with Flat() as flat:
        vector, dtype, ranks = flat.vector(block, is_written=True), block.dtype, staging.size
        rows = flat.rows(blocks, ranks)
        for piece in pieces(longest, staging.longest_row(dtype, ranks)):
            length = staging.padded(dtype, piece.stop - piece.start)
            slot = staging.slot(_reduce_scatter, dtype, ranks, length, reduction.op)
            _put_rows(slot.matrix, rows, piece)
            _scale(slot.matrix, reduction)
            staging.run(slot.request)
            take(slot.own, vector, piece)


class Shares(NamedTuple):
    """One side of an all-to-all: a list of tensors, or one that is cut into these lengths."""

    blocks: Blocks
    lengths: Sequence[int]

    def vectors(self, flat: Flat, is_written: bool = False) -> list[Tensor]:
        """Returns a vector for each rank, or one for all."""
        blocks = [self.blocks] if isinstance(self.blocks, Tensor) else self.blocks
        return [flat.vector(block, is_written) for block in blocks]

    def cut(self, vectors: list[Tensor], piece: slice) -> list[Tensor]:
        """Returns that piece of each rank's share."""
        if len(vectors) < len(self.lengths):
            vectors = vectors[0].split(list(self.lengths))
        return [vector[piece] for vector in vectors]


def _packed(buffer: Tensor, parts: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Pairs each part that is not empty with its place in the buffer."""
    ends = accumulate(map(len, parts))
    return [(buffer[end - len(p) : end], p) for p, end in zip(parts, ends, strict=True) if len(p)]


def alltoall(staging: Staging, outgoing: Shares, incoming: Shares, most: Sequence[int]) -> None:
    """`most` has the largest total and the largest share of any rank, once the ranks have met."""
    staging.meet_peers()
    slot = staging.slot(_alltoallv, torch.uint8, 1, staging.capacity)
    request = cast(AlltoallvRequest, slot.request)
    with Flat() as flat:
        sources, targets = outgoing.vectors(flat), incoming.vectors(flat, is_written=True)
        send, recv = slot.own.view(sources[0].dtype).chunk(2)

        def exchange(sent: list[Tensor], received: list[Tensor], piece: slice) -> None:
            counts = [
                [(min(piece.stop, n) - min(piece.start, n)) * send.itemsize for n in side.lengths]
                for side in (outgoing, incoming)
            ]
            try:
                request.set_counts(*counts)
            except UsageError as error:
                raise MatchError(f"the ranks' splits disagree, counted in bytes: {error}") from None
            for place, part in _packed(send, sent):
                place.copy_(part)
            staging.run(request)
            for place, part in _packed(recv, received):
                part.copy_(place)

        largest_total, largest_share = most
        if largest_total <= len(send):
            return exchange(sources, targets, slice(0, largest_total))
        written = {target.untyped_storage().data_ptr() for target in targets}
        sources = [s.clone() if s.untyped_storage().data_ptr() in written else s for s in sources]
        for piece in pieces(largest_share, len(send) // staging.size):
            exchange(outgoing.cut(sources, piece), incoming.cut(targets, piece), piece)
        return None


def sparse_sum(staging: Staging, tensor: Tensor, most: Sequence[int]) -> None:
    """Every rank gathers all the entries. `most` has the largest number that any rank holds."""
    staging.meet_peers()
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        own = tensor.coalesce()
        count, room = own._nnz(), most[0]
        indices = own.indices().new_full((room, own.sparse_dim()), -1)
        values = own.values().new_zeros((room, *own.values().shape[1:]))
        indices[:count], values[:count] = own.indices().T, own.values()
        gathered = [one.new_empty(staging.size * room, *one.shape[1:]) for one in (indices, values)]
        for block, blocks in zip((indices, values), gathered, strict=True):
            gather(staging, block, blocks, block.numel(), root=None)
        is_entry = (gathered[0] >= 0).all(dim=1)
        indices, values = (one[is_entry] for one in gathered)
        total = torch.sparse_coo_tensor(indices.T, values, own.shape, check_invariants=False)
        tensor.copy_(total.coalesce())
