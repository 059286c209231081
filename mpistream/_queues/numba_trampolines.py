"""Calls a Numba function whose arguments are not plain enough for bindings/python/numba_frames.h.

Numba itself unboxes the arguments, once, into a frame on its own heap. A trampoline, compiled for
that signature, reads the frame and calls the function. If it raises, the trampoline hands Numba's
status and exception record to the stream, and `take_exception` later lets Numba raise it for real.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from mpistream._base.native import address_of

types: Any = numba.types  # whose stubs lack the names that extensions need

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_POINTER = cgutils.voidptr_t
_FAULT = ir.LiteralStructType([_INT64, _POINTER])  # ms_fault


def _define(module: ir.Module, name: str, result: ir.Type, arguments: list[ir.Type]) -> Any:
    function = ir.Function(module, ir.FunctionType(result, arguments), module.get_unique_name(name))
    function.linkage = "internal"
    return function, ir.IRBuilder(function.append_basic_block())


def _load_frame(context: Any, builder: Any, frame: Any, args_type: Any) -> Any:
    return builder.load(builder.bitcast(frame, context.get_value_type(args_type).as_pointer()))


def _define_trampoline(context: Any, module: ir.Module, args_type: Any, address: int) -> Any:
    """Defines an ms_kernel that calls the compiled function at `address` with the frame's tuple."""
    function, builder = _define(module, "trampoline", _INT32, [_POINTER, _FAULT.as_pointer()])
    frame, fault = function.args
    callee_type = context.call_conv.get_function_type(types.none, [args_type])
    callee = builder.inttoptr(_INT64(address), callee_type.as_pointer())
    callee.args = [cgutils.get_null_value(kind) for kind in callee_type.args]
    args = _load_frame(context, builder, frame, args_type)
    status, _ = context.call_conv.call_function(builder, callee, types.none, [args_type], [args])
    with builder.if_then(status.is_error, likely=False):
        record = [builder.sext(status.code, _INT64), builder.bitcast(status.excinfoptr, _POINTER)]
        builder.store(cgutils.make_anonymous_struct(builder, record), fault)
    builder.ret(builder.zext(status.is_error, _INT32))
    return function


def _define_destructor(context: Any, module: ir.Module, args_type: Any) -> Any:
    arguments = [_POINTER, cgutils.intp_t, _POINTER]
    function, builder = _define(module, "drop_frame", ir.VoidType(), arguments)
    context.nrt.decref(
        builder, args_type, _load_frame(context, builder, function.args[0], args_type)
    )
    builder.ret_void()
    return function


def make_framer(kernel: CPUDispatcher, inspect: Callable[[Any], None]) -> Any:
    """Compiles on demand a function from the arguments to (trampoline, frame, the frame's owner).

    `inspect` is called with Numba's result for each signature that is compiled.
    """

    def body(args: Any) -> None:  # Numba's own call handles defaults, casts and the result
        kernel(*args)

    call = numba.njit(body, no_cpython_wrapper=True, no_cfunc_wrapper=True)

    @intrinsic
    def new_frame(_: Any, args_type: Any) -> Any:
        call.compile((args_type,))
        compiled = call.overloads[(args_type,)]
        inspect(compiled)
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        result = types.Tuple([types.uintp, types.uintp, types.MemInfoPointer(types.voidptr)])

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            frame_type = context.get_value_type(args_type)
            owner = context.nrt.meminfo_alloc_dtor(
                builder,
                cgutils.intp_t(max(1, context.get_abi_sizeof(frame_type))),
                _define_destructor(context, builder.module, args_type),
            )
            frame = context.nrt.meminfo_data(builder, owner)
            context.nrt.incref(builder, args_type, values[0])
            builder.store(values[0], builder.bitcast(frame, frame_type.as_pointer()))
            trampoline = _define_trampoline(context, builder.module, args_type, address)
            addresses = [builder.ptrtoint(value, cgutils.intp_t) for value in (trampoline, frame)]
            return context.make_tuple(builder, result, [*addresses, owner])

        return result(args_type), generate

    return numba.njit(lambda args: new_frame(args), no_cfunc_wrapper=True)


@intrinsic
def _return_status(_: Any, code: Any, record: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        convention = context.call_conv
        destination = convention._get_excinfo_argument(builder.function)
        with builder.if_then(builder.icmp_signed("!=", values[0], _INT64(0))):
            builder.store(builder.inttoptr(values[1], destination.type.pointee), destination)
            builder.ret(builder.trunc(values[0], _INT32))
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), generate


@numba.njit
def _raise(code: int, record: int) -> None:
    _return_status(code, record)


def take_exception(fault: Any) -> BaseException:
    try:
        _raise(fault.code, address_of(fault.detail))
    except BaseException as error:
        return error.with_traceback(None)
    raise AssertionError("a kernel failed with a status that means success")
