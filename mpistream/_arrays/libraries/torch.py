import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from mpistream._arrays import gpu
from mpistream._arrays.allocation import GpuAllocation, plain_dtype, shared_zeros
from mpistream._arrays.library import Adapted, Array, Library, Watch
from mpistream._base.errors import UsageError
from mpistream.patterns.regions import Box


def watch(tensor: Any) -> Watch:
    base = tensor if tensor._base is None else tensor._base  # `model.double()` moves the base

    def state() -> object:
        memory = tensor.data_ptr(), base.data_ptr(), tensor.untyped_storage().nbytes()
        return memory, tensor.dtype, tensor.shape, tensor.stride()

    first = state()
    return lambda: state() != first


class Torch(Library):
    name, module_name, kinds, can_allocate = "torch", "torch", ("Tensor",), True

    def adapt(self, tensor: Any, name: str, writable: bool) -> Adapted:
        torch = self.module
        is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        for is_so, problem in [
            (tensor.is_conj(), "is conjugated only lazily; pass its `.resolve_conj()`"),
            (tensor.is_neg(), "is negated only lazily; pass its `.resolve_neg()`"),
            (tensor.is_quantized, "is quantized; pass its `.dequantize()` or `.int_repr()`"),
            (tensor.is_nested, "is nested; pass a plain tensor, such as its `.values()`"),
            (tensor.layout != torch.strided, f"has layout {tensor.layout}; pass its `.to_dense()`"),
            (tensor.is_meta or tensor._is_zerotensor(), "has no memory; pass a tensor that has"),
            (is_wrapper, f"is a {type(tensor).__name__}; pass the plain tensor that it wraps"),
            (
                writable and tensor.requires_grad and torch.is_grad_enabled(),
                "requires grad, but would be written; make the request under `torch.no_grad()`",
            ),
        ]:
            if is_so:
                raise UsageError(f"{name} {problem}")
        try:
            has_moved = watch(tensor)
        except RuntimeError as cause:  # inside torch.vmap, for one
            raise UsageError(f"{name} has no memory of its own: {cause}") from cause
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        reach = tensor.storage_offset() + 1 + sum((extent - 1) * step for extent, step in steps)
        if tensor.numel() and reach * tensor.element_size() > tensor.untyped_storage().nbytes():
            raise UsageError(
                f"{name} is larger than its storage, which has been resized; restore that"
            )
        plain, element = tensor.detach(), str(tensor.dtype).removeprefix("torch.")
        # A tensor's CUDA array interface reports neither its stream nor bfloat16.
        adapted = Adapted(plain, has_moved=has_moved, prefers_dlpack=True)
        if element.startswith(("float8", "float4")):  # older releases cannot export these
            return adapted._replace(array=plain.view(torch.uint8), element=element)
        return adapted

    def zeros(self, shape: tuple[int, ...], dtype: Any, like: Any) -> Any:
        torch, device = self.module, like.device
        if not isinstance(dtype, torch.dtype):
            dtype = torch.from_numpy(np.empty(0, plain_dtype(dtype))).dtype
        if device.type not in ("cpu", "cuda"):
            raise UsageError(f"like is on {device}, which is neither the host nor a GPU")
        if math.prod(shape) == 0:
            return torch.zeros(shape, dtype=dtype, device=device)
        if like.is_cuda:
            place, stream = gpu.Place(gpu.vendor(), device.index), torch.cuda.current_stream(device)
            memory = GpuAllocation(place, shape, dtype.itemsize, stream.cuda_stream)
            return torch.as_tensor(memory, device=device).view(dtype).reshape(shape)
        on_host = np.frombuffer(shared_zeros(math.prod(shape) * dtype.itemsize), np.uint8)
        return torch.from_numpy(on_host).view(dtype).reshape(shape)

    def read(self, array: Any, box: Box) -> Array:
        return np.asarray(array[box].detach().cpu().resolve_conj().resolve_neg())

    def write(self, array: Any, box: Box, values: Array) -> None:
        array[box] = self.module.tensor(values)

    def assign(self, array: Any, values: Any) -> None:
        array[:] = self.module.from_numpy(values) if isinstance(values, np.ndarray) else values

    def uses_gpu(self) -> bool:
        return bool(self.module.cuda.is_initialized())

    def select_gpu(self, device: int) -> None:
        if self.module.cuda.is_available():
            self.module.cuda.set_device(device)

    def stream_scope(self, place: gpu.Place, handle: int, stream: Any) -> Callable[[], Any]:
        cuda = self.module.cuda
        if handle in gpu.LEGACY_STREAMS:
            return partial(cuda.stream, cuda.default_stream(place.device))
        return partial(cuda.stream, cuda.ExternalStream(handle, place.device))

    def captured_stream(self, place: gpu.Place) -> int | None:
        if not self.module.cuda.is_current_stream_capturing():
            return None
        stream = self.module.cuda.current_stream()
        return int(stream.cuda_stream) if stream.device.index == place.device else None

    def new_graph(self) -> Any:
        """Torch's allocator and its random numbers are right only in a capture that it began."""
        return self.module.cuda.CUDAGraph()

    @contextmanager
    def capturing(
        self, place: gpu.Place, handle: int, graph: Any, kept: list[object]
    ) -> Iterator[None]:
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            yield
        except BaseException:
            with suppress(RuntimeError):  # the block's own exception says more
                graph.capture_end()
            raise
        graph.capture_end()


LIBRARY = Torch()
