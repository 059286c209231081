"""Finds what a kernel can get at: through its arguments, its closure and its globals."""

import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from mpistream._arrays.adapters import is_from

_MOST_OBJECTS = 5000
_PLAIN = (int, float, complex, str, bytes, np.generic, type(None), CodeType)


def is_array(thing: object) -> bool:
    is_on_gpu = hasattr(type(thing), "__cuda_array_interface__")
    return isinstance(thing, np.ndarray) or is_on_gpu or is_from("torch", "Tensor", thing)


def is_compiled(thing: object) -> bool:
    return "numba" in sys.modules and is_from("numba.core.dispatcher", "Dispatcher", thing)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _neighbours(thing: Any, names: set[str]) -> Iterable[object]:
    """Of a module or a class, only the attributes that some code has named."""
    if isinstance(thing, FunctionType):
        names.update(own := set(_names_in(thing.__code__)))
        named = [thing.__globals__[name] for name in own & thing.__globals__.keys()]
        return [thing.__closure__, thing.__defaults__, thing.__kwdefaults__, *named]
    if isinstance(thing, ModuleType | type):
        return [vars(thing)[name] for name in names & vars(thing).keys()]
    return [] if type(thing).__module__.startswith("mpistream._") else gc.get_referents(thing)


def reach(*roots: object) -> list[Any] | None:
    """The arrays and Numba's functions among them. None if there is no telling."""
    found, names = [], set[str]()
    waiting, seen = deque(roots), dict[int, object]()
    while waiting:
        thing = waiting.popleft()
        if isinstance(thing, _PLAIN) or id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if is_array(thing) or is_compiled(thing):
            found.append(thing)
        elif len(seen) > _MOST_OBJECTS or hasattr(type(thing), "_numba_type_"):
            return None  # the second keeps its arrays where only Numba sees them
        else:
            waiting.extend(_neighbours(thing, names))
    return found
