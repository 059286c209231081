"""Finds what a Numba function's running time depends on, from Numba's form of its bytecode.

Nothing can interrupt a kernel, so `synchronize` runs one itself only if it cannot become slow: it
was brief, and its loops are counted by shapes and arguments that have not changed since.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterable
from types import ModuleType
from typing import Any, NamedTuple

from numba.core import analysis, compiler, ir
from numba.core.errors import NumbaError

from mpistream._queues.reach import is_compiled

# A value's sources are the positions of the arguments that it comes from, or else this.
_DATA = -1
_SIZES = ("shape", "size", "ndim", "dtype", "itemsize")
# The result of each of these depends on its arguments alone.
_PURE = {
    "range",
    "prange",
    "ndindex",
    "enumerate",
    "zip",
    "min",
    "max",
    "abs",
    "int",
    "bool",
    "slice",
}
_BOUNDED_PACKAGES = ("builtins", "math", "cmath", "operator", "_operator", "numpy", "numba")
_DEEPEST = 8


class _UnboundedError(Exception):
    pass


class _Study(NamedTuple):
    counted: frozenset[int]
    has_loops: bool


class _Function:
    def __init__(self, kernel: Any, depth: int) -> None:
        if depth > _DEEPEST or kernel.py_func.__code__.co_flags & inspect.CO_VARARGS:
            raise _UnboundedError
        self._depth, self._blocks = depth, compiler.run_frontend(kernel.py_func).blocks
        self._values = defaultdict(list)
        for block in self._blocks.values():
            for statement in block.body:
                if isinstance(statement, ir.EnterWith):  # which may run Python
                    raise _UnboundedError
                if isinstance(statement, ir.Assign):
                    self._values[statement.target.name].append(statement.value)
        self._sources: dict[str, set[int]] = {}

    def study(self) -> _Study:
        graph, counted = analysis.compute_cfg_from_blocks(self._blocks), set[int]()
        looping = {head for _, head in graph._back_edges}
        for label, block in self._blocks.items():
            for call in block.find_exprs("call"):
                if inner := self._study_callee(call):
                    looping |= {label} if inner.has_loops else set()
                    by_position = [call.args[at] for at in inner.counted if at < len(call.args)]
                    counted |= self._sources_of([*by_position, *dict(call.kws).values()])
        for label, block in self._blocks.items():
            if isinstance(block.terminator, ir.Branch) and looping & _decided_by(graph, label):
                counted |= self._sources_of([block.terminator.cond])
        if _DATA in counted:
            raise _UnboundedError
        return _Study(frozenset(counted), bool(looping))

    def _study_callee(self, call: Any) -> _Study | None:
        callee = self._constant(call.func)
        if is_compiled(callee) and call.vararg is None:
            return _Function(callee, self._depth + 1).study()
        value = self._only_value(call.func)
        is_method = callee is None and getattr(value, "op", None) == "getattr"
        package = (getattr(callee, "__module__", None) or type(callee).__module__).split(".")[0]
        # Numba's own callables are types and prange; an intrinsic has its author's module.
        if not is_method and (callee is None or package not in _BOUNDED_PACKAGES):
            raise _UnboundedError
        return None

    def _only_value(self, variable: Any) -> Any:
        values = self._values[variable.name]
        return values[0] if len(values) == 1 else None

    def _constant(self, variable: Any) -> Any:
        value = self._only_value(variable)
        if isinstance(value, ir.Global | ir.FreeVar):
            return value.value
        if getattr(value, "op", None) != "getattr":
            return None
        owner = self._constant(value.value)
        return getattr(owner, value.attr, None) if isinstance(owner, ModuleType) else None

    def _sources_of(self, variables: Iterable[Any]) -> set[int]:
        found = set[int]()
        for variable in variables:
            if variable.name not in self._sources:
                self._sources[variable.name] = {_DATA}  # in case it depends on itself
                self._sources[variable.name] = self._trace(self._only_value(variable))
            found |= self._sources[variable.name]
        return found

    def _trace(self, value: Any) -> set[int]:
        if isinstance(value, ir.Arg):
            return {value.index}
        if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
            return set()
        if isinstance(value, ir.Var):
            return self._sources_of([value])
        if value is None or value.op in ("build_list", "build_map", "build_set"):
            return {_DATA}
        if value.op == "getattr" and value.attr in _SIZES:
            return set()
        if value.op == "call":
            name = getattr(self._constant(value.func), "__name__", None)
            if name not in _PURE:
                return set() if name == "len" else {_DATA}
        return self._sources_of(value.list_vars())


def _decided_by(graph: Any, branch: int) -> set[int]:
    """Returns the blocks that may or may not run, depending on the branch."""
    certain = graph.post_dominators()[branch] - {branch}
    found, waiting = set[int](), [branch]
    while waiting:
        following = {label for label, _ in graph.successors(waiting.pop())} - found - certain
        found |= following
        waiting += following
    return found


def counted_arguments(kernel: Any) -> frozenset[int] | None:
    """Returns the positions of the arguments whose values count its loops; or None, if it may run
    for longer with the same values and shapes. An array's position stands for its contents."""
    try:
        return _Function(kernel, 0).study().counted
    except (_UnboundedError, NumbaError):
        return None
