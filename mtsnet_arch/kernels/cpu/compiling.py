"""Compiling kernels once, and keeping the machine code on disk."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mtsnet_arch.kernels import NORM_EPSILON

# Numba notices a change only in a function's own file, though the code it caches spans all of these.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_FINGERPRINT = hashlib.sha256(_SOURCES + repr(NORM_EPSILON).encode()).hexdigest()[:12]


def from_cache(build: Callable[[Any], Any], function: Any) -> Any:
    """Apply one of Numba's caching decorators."""
    function.__qualname__ += f"_{_FINGERPRINT}"
    try:
        return build(function)
    except Exception:  # a crash or a full disk can damage the cache, which then fails to unpickle in many ways
        numba.njit(function, cache=True).recompile()  # this only empties the function's index
        return build(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is compiled into each caller."""
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, error_model="numpy", **options)


@cache
def compiled(function: Callable[..., None]) -> Any:
    """Machine code for a function of integers, with the C calling convention."""
    return from_cache(numba.cfunc(_signature(function), cache=True, error_model="numpy"), function)


def routine(function: Callable[..., None]) -> Any:
    """A function of integers that kernels call by its symbol, so Numba compiles it once and not into each."""
    symbol = f"mtsnet_{function.__name__}"
    llvmlite.binding.add_symbol(symbol, compiled(function).address)
    return types.ExternalFunction(symbol, _signature(function))


def _signature(function: Callable[..., None]) -> Any:
    return types.none(*[types.intp] * len(inspect.signature(function).parameters))


@intrinsic
def _read_record(_: Any, record_class: Any, table: Any, index: Any) -> Any:
    fields = record_class.instance_class
    record = types.NamedUniTuple(types.intp, len(fields._fields), fields)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.inttoptr(arguments[1], context.get_value_type(record).as_pointer())
        return builder.load(cgutils.gep(builder, first, arguments[2]))

    return record(record_class, types.intp, types.intp), generate


# read_record(SomeNamedTuple, byte address of a table of integers, row)
read_record: Any = _read_record
