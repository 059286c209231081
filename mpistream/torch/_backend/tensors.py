"""Checks torch's tensors, and sees them as flat vectors."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import torch

from mpistream._base.errors import UsageError

# A block for each rank: either a list of tensors, or one tensor that they divide equally.
Blocks: TypeAlias = "torch.Tensor | Sequence[torch.Tensor]"

HOST = torch.device("cpu")

_CAPTURED = (
    "the back end cannot be captured in a CUDA graph, whose replays could not raise a failure; "
    "capture the work between the collectives, or use mpistream's own requests"
)


def refuse_capture() -> None:
    if torch.cuda.is_current_stream_capturing():
        raise UsageError(_CAPTURED)


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a tensor that has memory of its own, on the host or a GPU."""
    if type(tensor) is not torch.Tensor:
        if not isinstance(tensor, torch.Tensor):
            raise UsageError(f"it takes tensors, not {type(tensor).__name__}")
        if hasattr(tensor, "trigger_wait"):  # It is the result of a functional collective.
            return plain(tensor.trigger_wait())
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise UsageError(f"it was given a {type(tensor).__name__}; pass the tensor inside")
    if not (tensor.is_cpu or tensor.is_cuda):  # ROCm's GPUs are "cuda" too.
        raise UsageError(f"a tensor is on {tensor.device}, which is neither the host nor a GPU")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise UsageError("a tensor is sparse, quantized or nested; pass a dense one")
    return tensor


def only(tensors: Any) -> Any:
    """Torch passes a list with an entry for each of a rank's GPUs, and a rank has one."""
    if isinstance(tensors, torch.Tensor):
        return tensors
    if len(tensors) != 1:
        raise UsageError(f"it takes one tensor on each rank, not a list of {len(tensors)}")
    return tensors[0]


def as_list(blocks: "Blocks | None") -> list[torch.Tensor]:
    if blocks is None:
        return []
    return [blocks] if isinstance(blocks, torch.Tensor) else list(blocks)


def plain_blocks(blocks: Blocks, ranks: int, like: torch.Tensor) -> tuple[Blocks, tuple[int, ...]]:
    """Returns the blocks, and their lengths; or one length, if they are equal."""
    if isinstance(blocks, torch.Tensor):
        blocks = plain(blocks)
        check_alike(blocks, like)
        if blocks.numel() % ranks:
            raise UsageError(f"{blocks.numel()} elements do not divide among {ranks} ranks")
        return blocks, (blocks.numel() // ranks,)
    blocks = [plain(block) for block in blocks]
    if len(blocks) != ranks:
        raise UsageError(f"its list has {len(blocks)} tensors, but the group has {ranks} ranks")
    for block in blocks:
        check_alike(block, like)
    lengths = tuple(block.numel() for block in blocks)
    return blocks, lengths if len(set(lengths)) > 1 else lengths[:1]


def check_alike(first: torch.Tensor, second: torch.Tensor) -> None:
    if first.dtype != second.dtype or first.device != second.device:
        raise UsageError(
            f"one tensor is {first.dtype} on {first.device}, "
            f"and another is {second.dtype} on {second.device}"
        )


def pieces(length: int, most: int) -> Iterator[slice]:
    return (slice(start, min(start + most, length)) for start in range(0, length, most))


class Flat:
    """A `with` block in which tensors are vectors, and autograd and dispatch modes see nothing.

    A strided output gets a copy, which is written back at the end of the block.
    """

    def __enter__(self) -> "Flat":
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        # Inference mode may write every kind of tensor, on any thread.
        self._guards = torch._C._InferenceMode(True), torch._C._DisableTorchDispatch()
        for guard in self._guards:
            guard.__enter__()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                for tensor, copy in self._copies:
                    tensor.copy_(copy)
        finally:
            for guard in reversed(self._guards):
                guard.__exit__(None, None, None)

    def vector(self, tensor: torch.Tensor, is_written: bool = False) -> torch.Tensor:
        tensor = tensor.data  # As with torch's own back ends, the tensor keeps its version.
        if not tensor.is_contiguous():
            original, tensor = tensor, tensor.contiguous()
            if is_written:
                self._copies.append((original, tensor))
        return tensor if tensor.dim() == 1 else tensor.view(-1)

    def rows(self, blocks: Blocks, ranks: int, is_written: bool = False) -> Blocks:
        """Returns a matrix, or a list of vectors."""
        if isinstance(blocks, torch.Tensor):
            return self.vector(blocks, is_written).view(ranks, blocks.numel() // ranks)
        return [self.vector(block, is_written) for block in blocks]
