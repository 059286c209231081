"""Binds Numba functions, so that the host stream calls them with no interpreter and no GIL."""

import ctypes
import inspect
import sys
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core.errors import ForceLiteralArg
from numba.core.registry import CPUDispatcher

from mpistream._base.native import CALL_FRAME, CALL_WITH_SETTINGS, ffi, lib
from mpistream._fastpath import known_kernels, numba_frame
from mpistream._queues.caller_state import numbas_threads

types: Any = numba.types  # whose stubs lack the names that extensions need

_CALLS_BEFORE_STUDY = 3  # Studying a kernel's loops takes milliseconds.
_MOST_KEYS = 1024

_binders: dict[CPUDispatcher, "_Binder"] = {}
functions_by_address: dict[int, CPUDispatcher] = {}  # for naming a kernel that has failed


class Bound(NamedTuple):
    """The last fields of a Call."""

    native: Any
    context: Any
    owner: object
    may_draw: bool
    time: bytearray


def _new_time(time: int = lib.MS_TIME_UNKNOWN) -> bytearray:
    return bytearray(ctypes.c_int(time))


def _has_array(argument: object) -> bool:
    if isinstance(argument, tuple):
        return any(map(_has_array, argument))
    return isinstance(argument, np.ndarray)


def _takes(wanted: Any, given: Any) -> bool:
    """Whether an argument needs no conversion. Arrays of any layout are passed alike."""
    if not isinstance(wanted, types.Array) or not isinstance(given, types.Array):
        return bool(wanted == given)
    return wanted in (given, given.copy(layout="A"))


class _Binder:
    def __init__(self, kernel: CPUDispatcher) -> None:
        self._kernel, self._calls = kernel, 0
        self._is_parallel = self._may_draw = False
        self._addresses: dict[tuple[Any, ...], int] = {}  # by signature; 0 if it needs a trampoline

    def bind(self, args: tuple[Any, ...]) -> Bound:
        sketch = numba_frame(0, 0, *args)
        if sketch and (address := self._address_for(args, *sketch[2:])):
            owner: Any = (numba_frame(address, 0, *args) or sketch)[0]
            native, context = CALL_FRAME, ffi.from_buffer(owner)
        else:
            address, frame, owner = self._framer(args)
            native, context = ffi.cast("ms_kernel", address), ffi.cast("void*", frame)
        functions_by_address[address] = self._kernel
        if self._is_parallel:
            context = _with_threads(native, context)
            native = CALL_WITH_SETTINGS
        return Bound(native, context, (owner, address), self._may_draw, _new_time())

    def note_call(self, args: tuple[Any, ...], bound: Any, is_replayed: bool) -> None:
        """Opens the fast path to a call that keeps coming, and says if its time is fixed."""
        self._calls += 1
        if self._calls < _CALLS_BEFORE_STUDY and not is_replayed:
            return
        if bound.native != CALL_FRAME or self._may_draw:
            return
        counted = self._counted
        is_fixed = counted is not None and not any(
            _has_array(args[at]) for at in counted if at < len(args)
        )
        if is_fixed and not any(bound.time):
            bound.time[:] = _new_time(lib.MS_TIME_FIXED)
        mask = sum(1 << at for at in counted or () if at < 64)
        if not is_replayed and (frame := numba_frame(0, mask, *args)):
            _, by_key = known_kernels.setdefault(self._kernel, (mask, {}))
            if len(by_key) == _MOST_KEYS:
                by_key.clear()
            by_key.setdefault(frame[1], (bound.owner[1], bound.time))

    @cached_property
    def _counted(self) -> frozenset[int] | None:
        from mpistream._queues.numba_loops import counted_arguments

        return counted_arguments(self._kernel)

    @cached_property
    def _framer(self) -> Any:
        from mpistream._queues.numba_trampolines import make_framer

        return make_framer(self._kernel, self._inspect)

    def _inspect(self, compiled: Any) -> None:
        names = " ".join(one.name for one in compiled.library._get_module_for_linking().functions)
        self._is_parallel |= "get_num_threads" in names
        self._may_draw |= "_random_state" in names

    def _address_for(self, args: tuple[Any, ...], words: int, reals: int) -> int:
        signature = tuple(map(self._kernel.typeof_pyval, args))
        if signature not in self._addresses:
            self._addresses[signature] = self._compile(signature, words, reals)
        return self._addresses[signature]

    def _compile(self, signature: tuple[Any, ...], words: int, reals: int) -> int:
        """Returns 0 if the call needs a cast, or its result has memory to free."""
        with suppress(ForceLiteralArg):
            given = self._kernel.get_call_template(signature, {})[2]
            overloads = self._kernel.overloads
            exact = overloads.get(tuple(given))
            for compiled in [exact] if exact else overloads.values():
                wanted, result = compiled.signature.args, compiled.signature.return_type
                is_number = isinstance(result, types.NoneType | types.Number | types.Boolean)
                if compiled.objectmode or not is_number or not all(map(_takes, wanted, given)):
                    continue
                kinds = compiled.target_context.call_conv.get_function_type(result, wanted).args[2:]
                floats = sum(isinstance(kind, ir.FloatType | ir.DoubleType) for kind in kinds)
                if (len(kinds) - floats, floats) == (words, reals):
                    self._inspect(compiled)
                    return int(
                        compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
                    )
        return 0


def _with_threads(native: Any, context: Any) -> Any:
    """Returns the context of a CALL_WITH_SETTINGS that gives the queue the caller's threads."""
    threads = numbas_threads() or (numba.get_num_threads(), 0)
    parallel: Any = sys.modules["numba.np.ufunc.parallel"]
    setters = parallel._set_num_threads, parallel._set_parallel_chunksize
    addresses = [ctypes.cast(setter, ctypes.c_void_p).value for setter in setters]
    words = [addresses[0], threads[0], addresses[1], threads[1], native, context]
    return ffi.new("void*[]", [ffi.cast("void*", word) for word in words])


def bind(function: Any, args: tuple[Any, ...]) -> Bound | None:
    """Returns None if the call needs the interpreter."""
    if not isinstance(function, CPUDispatcher) or function.targetoptions.get("forceobj"):
        return None
    # Numba works on a copy of a list or a set, and only the interpreter can write it back.
    if any(type(argument) in (list, set) for argument in args):
        return None
    if function not in _binders:
        _binders[function] = _Binder(function)
    return _binders[function].bind(args)


def note_call(call: Any, is_replayed: bool) -> None:
    _binders[call.function].note_call(call.args, call, is_replayed)


def as_positional(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Numba takes any argument by position, even a keyword-only one."""
    bound = inspect.signature(function.py_func).bind(*args, **kwargs)
    bound.apply_defaults()
    return *bound.args, *bound.kwargs.values()
