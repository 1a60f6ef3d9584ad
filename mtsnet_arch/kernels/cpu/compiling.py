"""Compiling kernels at first use, and keeping the machine code on disk.

Compiled code calls two kinds of function. An `inline` one costs nothing to call, but Numba compiles it again inside
every caller, and inside theirs. A `routine` is compiled once, so it suits whatever holds a loop.
"""

import inspect
import logging
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any

import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, event
from numba.extending import intrinsic, lower_builtin, register_jitable, type_callable

from mtsnet_arch import rounding
from mtsnet_arch.kernels.cpu.caching import FINGERPRINT

_inlined: dict[Any, Any] = {}  # the Python function of each
_routines: set[Any] = set()


class _Announcer(event.Listener):
    def on_start(self, _: Any) -> None:
        _announce()

    def on_end(self, _: Any) -> None:
        pass


@cache
def _announce() -> None:
    logging.getLogger("mtsnet_arch").info(
        "Compiling the kernels for this CPU. It takes some seconds, the first time only."
    )


def from_cache(build: Callable[[Any], Any], function: Any) -> Any:
    """Apply one of Numba's caching decorators."""
    function.__qualname__ = f"{function.__name__}_{FINGERPRINT}"
    with event.install_listener("numba:run_pass", _Announcer()):  # loading from the cache runs no pass
        try:
            return build(function)
        except Exception:  # a crash or a full disk can damage the cache, which then fails to unpickle in many ways
            numba.njit(function, cache=True).recompile()  # this only empties the function's index
            return build(function)


@cache
def compiled(function: Callable[..., None]) -> Any:
    """Machine code for a function, with the argument types that its annotations give."""
    _link_routines(function)
    return from_cache(numba.cfunc(_signature(function), cache=True, error_model="numpy"), function)


@cache
def _link_routines(function: Any) -> None:
    """Code from the cache finds its routines by their symbols, so they must be loaded before it."""
    for callee in filter(callable, map(function.__globals__.get, function.__code__.co_names)):
        if callee in _routines:
            llvmlite.binding.add_symbol(_symbol(callee), compiled(callee).address)
        elif callee in _inlined:
            _link_routines(_inlined[callee])


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper that is compiled into each caller. Python can still call it, if it only does arithmetic."""
    _inlined[function] = function
    return register_jitable(error_model="numpy", forceinline=True, no_cfunc_wrapper=True)(function)


def pasted(function: Callable[..., Any]) -> Any:
    """As `inline`, but with no machine code of its own. That compiles faster if it is long and has one caller."""
    helper = numba.njit(function, inline="always")
    _inlined[helper] = function
    return helper


inline(rounding.ceil_div)
inline(rounding.round_up)


def routine[Function: Callable[..., None]](function: Function) -> Function:
    """A function that is compiled once. It takes integers, flags, enumerations and records, and returns nothing.

    Callers must name it directly, as `from module import name` allows, and give every argument.
    """
    signature = _signature(function)

    def typer(*_: Any, **__: Any) -> Any:
        return signature

    typer.pysig = inspect.signature(function)  # type: ignore[attr-defined]  # so that keywords work
    type_callable(function)(lambda _: typer)

    @lower_builtin(function, *signature.args)
    def call(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        builder.call(cgutils.get_or_insert_function(builder.module, _c_type(arguments), _symbol(function)), arguments)
        return context.get_dummy_value()

    _routines.add(function)
    return function


def by_address(function: Callable[..., None]) -> Any:
    """`call(address, *arguments)`, for any compiled function that has this one's arguments."""
    signature = types.none(types.StarArgTuple.from_types((types.intp, *_signature(function).args)))

    def generate(context: Any, builder: Any, _: Any, packed_arguments: Any) -> Any:
        address, *arguments = cgutils.unpack_tuple(builder, packed_arguments[0])
        builder.call(builder.inttoptr(address, _c_type(arguments).as_pointer()), arguments)
        return context.get_dummy_value()

    return intrinsic(lambda _, *arguments: (signature, generate))


def _symbol(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}"


def _c_type(arguments: Any) -> Any:
    return ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])


def _signature(function: Callable[..., None]) -> Any:
    return types.none(*(_numba_type(one.annotation) for one in inspect.signature(function).parameters.values()))


def _numba_type(annotation: Any) -> Any:
    """A record is a NamedTuple of integers and of other records. Its flags are integers too."""
    if annotation in (int, bool):
        return types.intp
    if issubclass(annotation, IntEnum):
        return types.IntEnumMember(annotation, types.intp)
    return types.BaseTuple.from_types([*map(_numba_type, inspect.get_annotations(annotation).values())], annotation)


@intrinsic
def _read_record(_: Any, record_class: Any, table: Any, index: Any) -> Any:
    record = _numba_type(record_class.instance_class)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.inttoptr(
            builder.shl(arguments[1], cgutils.intp_t(2)), context.get_value_type(record).as_pointer()
        )
        return builder.load(cgutils.gep(builder, first, arguments[2]))

    return record(record_class, types.intp, types.intp), generate


@intrinsic
def _placed(_: Any, record: Any, base: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        offsets = cgutils.unpack_tuple(builder, arguments[0])
        return context.make_tuple(builder, record, [builder.add(offset, arguments[1]) for offset in offsets])

    return record(record, types.intp), generate


read_record: Any = _read_record  # (record's class, address of a `launch.Table`, row)
placed: Any = _placed  # (record of offsets, address that they count from) gives the record of addresses
