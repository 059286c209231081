"""Notices MPI being started, by whatever imports mpi4py, without starting it."""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MODULE = "mpi4py.MPI"


def module() -> Any:
    return sys.modules[_MODULE]


def world() -> Any:
    return module().COMM_WORLD


def has_started() -> bool:
    return _MODULE in sys.modules and bool(module().Is_initialized())


def is_running() -> bool:
    return has_started() and not module().Is_finalized()


def _followed_by(function: Callable[..., Any], sequel: Callable[[], None]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        result = function(*args, **keywords)
        sequel()
        return result

    return call


class _Finder:
    """An import hook that calls `on_import` once mpi4py.MPI has been imported."""

    def __init__(self, on_import: Callable[[], None]) -> None:
        self._on_import = on_import

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _MODULE:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                loader: Any = spec.loader
                loader.exec_module = _followed_by(loader.exec_module, self._on_import)
                return spec
        return None


def call_once_started(callback: Callable[[], None]) -> None:
    def on_import() -> None:
        if has_started():
            callback()
            return
        for name in ("Init", "Init_thread"):
            setattr(module(), name, _followed_by(getattr(module(), name), callback))

    if _MODULE in sys.modules:
        on_import()
    else:
        sys.meta_path.insert(0, _Finder(on_import))
