"""An array is more than its bytes: what each library's may hide, and what we do about it."""

import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mpistream._base.errors import UsageError

Watch = Callable[[], bool]

_IMMUTABLE = ("jax", "jaxlib", "pyarrow", "tensorflow")  # which DLPack does not always say


class Adapted(NamedTuple):
    array: Any  # its bytes are all that there is to it
    is_immutable: bool = False
    element: str | None = None  # where `array` has another dtype of the same size
    has_moved: Watch | None = None
    pins: object = None  # while these live, its memory stays where it is


def is_from(library: str, kind: str, array: Any) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(array, getattr(module, kind, ()))


def refuse_masked(array: Any, name: str) -> None:
    if isinstance(array, np.ndarray) and hasattr(type(array), "mask"):
        raise UsageError(
            f"{name} is a masked array, and its mask would be lost; pass `.filled()`, or `.data` "
            "and the mask as two arrays"
        )


def unwrapped(array: Any, name: str) -> Any:
    """The array that xarray has labelled."""
    if not (is_from("xarray", "DataArray", array) or is_from("xarray", "Variable", array)):
        return array
    data, again = array.data, array.data
    if data is not again and not np.may_share_memory(data, again):
        raise UsageError(f"{name} makes a new array at each use; call its `.load()` first")
    return data


def _watching(state: Callable[[], object]) -> Watch:
    first = state()
    return lambda: state() != first


def _watch_tensor(tensor: Any) -> Watch:
    base = tensor if tensor._base is None else tensor._base  # `model.double()` moves only that

    def state() -> object:
        memory = tensor.data_ptr(), base.data_ptr(), tensor.untyped_storage().nbytes()
        return memory, tensor.dtype, tensor.shape, tensor.stride()

    return _watching(state)


def _of_tensor(tensor: Any, name: str, writable: bool) -> Adapted:
    torch = sys.modules["torch"]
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
        has_moved = _watch_tensor(tensor)
    except RuntimeError as cause:  # inside torch.vmap, for one
        raise UsageError(f"{name} has no memory of its own: {cause}") from cause
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    reach = tensor.storage_offset() + 1 + sum((extent - 1) * step for extent, step in steps)
    if tensor.numel() and reach * tensor.element_size() > tensor.untyped_storage().nbytes():
        raise UsageError(f"{name} is larger than its storage, which has been resized; restore that")
    plain, element = tensor.detach(), str(tensor.dtype).removeprefix("torch.")
    if element.startswith(("float8", "float4")):  # older releases cannot export these
        return Adapted(plain.view(torch.uint8), element=element, has_moved=has_moved)
    return Adapted(plain, has_moved=has_moved)


def _of_numpy(array: np.ndarray[Any, Any], name: str) -> Adapted:
    refuse_masked(array, name)
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if is_from("torch", "Tensor", root.base):
        return Adapted(array, has_moved=_watch_tensor(root.base))
    # A weak reference forbids even `resize(refcheck=False)`, and a view the closing of a mapping.
    pins: list[object] = [weakref.ref(root)]
    with suppress(TypeError, ValueError, BufferError):
        pins.append(memoryview(root.base))
    return Adapted(array, pins=pins)


def adapt(array: Any, name: str, *, writable: bool) -> Adapted:
    if isinstance(array, np.ndarray):
        return _of_numpy(array, name)
    if isinstance(array, np.generic | int | float | complex):
        raise UsageError(
            f"{name} is a scalar, and no later start could see a new value in it; "
            "use an array of one element"
        )
    if is_from("torch", "Tensor", array):
        return _of_tensor(array, name, writable)
    if (data := unwrapped(array, name)) is not array:
        inner = adapt(data, name, writable=writable)

        def is_replaced() -> bool:
            now = array.data
            layouts = (getattr(one, "__array_interface__", id(one)) for one in (now, data))
            return now is not data and next(layouts) != next(layouts)

        return inner._replace(
            has_moved=lambda: is_replaced() or (inner.has_moved is not None and inner.has_moved())
        )
    return Adapted(array, type(array).__module__.partition(".")[0] in _IMMUTABLE)
