"""Finds the arrays that a kernel can reach through its arguments, its closure and its globals."""

import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from mpistream._arrays.adapters import is_array

_MOST_OBJECTS = 5000
_PLAIN = (int, float, complex, str, bytes, np.generic, type(None), CodeType)


def is_compiled(thing: object) -> bool:
    module = sys.modules.get("numba.core.dispatcher")
    return module is not None and isinstance(thing, module.Dispatcher)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _neighbours(thing: Any, names: set[str]) -> Iterable[object]:
    """A module or a class gives only the attributes that some code has named."""
    if isinstance(thing, FunctionType):
        names.update(own := set(_names_in(thing.__code__)))
        named = [thing.__globals__[name] for name in own & thing.__globals__.keys()]
        return [thing.__closure__, thing.__defaults__, thing.__kwdefaults__, *named]
    if isinstance(thing, ModuleType | type):
        return [vars(thing)[name] for name in names & vars(thing).keys()]
    is_ours = str(type(thing).__module__).startswith("mpistream._")
    return [] if is_ours else gc.get_referents(thing)


def reach(*roots: object) -> list[Any] | None:
    """Returns the arrays and Numba functions that the roots lead to, or None if it cannot tell."""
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
            return None  # too many objects, or a Numba container that hides its arrays
        else:
            waiting.extend(_neighbours(thing, names))
    return found
