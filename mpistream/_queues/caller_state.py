"""A Python kernel runs on the queue's thread, but with the settings of the one that enqueued it."""

import contextvars
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from mpistream._arrays import gpu
from mpistream._base.native import check, lib

Setting = Callable[[], AbstractContextManager[Any] | None]

_HAS_THREAD_LOCAL_ERRSTATE = np.__version__.startswith("1.")  # NumPy 2 uses a context variable


def numbas_threads() -> tuple[int, int] | None:
    """Returns Numba's thread count and chunk size, or None if it has started no threads."""
    parallel: Any = sys.modules.get("numba.np.ufunc.parallel")
    if parallel is None or not parallel._is_initialized:
        return None
    return parallel.get_num_threads(), parallel.get_parallel_chunksize()


def _set_numbas_threads(threads: int, chunk: int) -> None:
    numba = sys.modules["numba"]
    numba.set_num_threads(threads)
    numba.set_parallel_chunksize(chunk)


def _set_torchs_threads(torch: Any, threads: int) -> None:
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def _torchs_settings(torch: Any) -> list[Setting]:
    settings: list[Setting] = [partial(_set_torchs_threads, torch, torch.get_num_threads())]
    if torch.is_inference_mode_enabled():
        settings.append(torch.inference_mode)
    if not torch.is_grad_enabled():
        settings.append(torch.no_grad)
    for device in ("cpu", "cuda"):
        if torch.is_autocast_enabled(device):
            settings.append(partial(torch.autocast, device, torch.get_autocast_dtype(device)))
    return settings


def _select(place: gpu.Place) -> None:
    check(lib.ms_gpu_select(place))


def _run(setting: Setting, function: Callable[..., object], *args: Any) -> None:
    if (context := setting()) is None:
        function(*args)
        return
    with context:
        function(*args)


def as_if_called_now(function: Callable[..., object]) -> Callable[..., object]:
    settings: list[Setting] = []
    if _HAS_THREAD_LOCAL_ERRSTATE:
        state: dict[str, Any] = {"call": np.geterrcall(), **np.geterr()}
        settings.append(partial(np.errstate, **state))
    if threads := numbas_threads():
        settings.append(partial(_set_numbas_threads, *threads))
    if torch := sys.modules.get("torch"):
        settings += _torchs_settings(torch)
    if (torch or "cupy" in sys.modules) and (place := gpu.current()[0]).device > 0:
        settings.append(partial(_select, place))
    for setting in reversed(settings):
        function = partial(_run, setting, function)
    return partial(contextvars.copy_context().run, function)
