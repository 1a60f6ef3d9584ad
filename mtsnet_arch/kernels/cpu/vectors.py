"""Explicit SIMD for Numba: a vector of float32 lanes, as wide as the target processor's.

Kernels address memory with plain integers that count floats (the byte address over four), so
`base + row * pitch` needs no array objects and compiles to bare pointer arithmetic.

An `emit_` function writes LLVM's code while a kernel is being compiled, so Python's loops in it unroll.
`instruction` turns one into something that a kernel can call.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_triple, TARGET_NAME, _features = cpu_target.target_context.codegen().magic_tuple()
_is_arm = _triple.startswith(("aarch64", "arm64"))
LANES = 16 if "+avx512f" in _features else 4 if _is_arm else 8
REGISTERS = 32 if LANES == 16 or _is_arm else 16
HAS_BFLOAT16 = LANES == 16 and "+avx512bf16" in _features
IS_AMD = "+sse4a" in _features

FLOAT = ir.FloatType()
VECTOR = ir.VectorType(FLOAT, LANES)
INDICES = ir.VectorType(cgutils.int32_t, LANES)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


vector, integer, constant = VectorType(), types.intp, cgutils.intp_t


def emit_pointer(builder: Any, address: Any, element: Any = FLOAT) -> Any:
    return builder.inttoptr(builder.shl(address, constant(2)), element.as_pointer())


def emit_step(builder: Any, pointer: Any, count: Any, stride: Any) -> Any:
    return builder.gep(pointer, [builder.mul(count, stride)])


def emit_vector_pointer(builder: Any, pointer: Any, index: int = 0, kind: Any = VECTOR) -> Any:
    return builder.bitcast(builder.gep(pointer, [constant(index * LANES)]), kind.as_pointer())


def emit_opaque(builder: Any, value: Any) -> Any:
    """Hides how a value came about. LLVM would reach each row from the one before, in a chain that stalls the loop."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=False)


def emit_cases(builder: Any, value: Any, choices: Iterable[int]) -> Iterator[int]:
    """A switch. What is emitted while a choice is current runs when `value` equals it."""
    done = builder.append_basic_block()
    switch = builder.switch(value, done)
    for choice in choices:
        case = builder.append_basic_block()
        switch.add_case(constant(int(choice)), case)
        builder.position_at_end(case)
        yield choice
        builder.branch(done)
    builder.position_at_end(done)


def emit_splat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(one, one, INDICES(None))


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_fma(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, first, second, addend)


def _emit_mask(builder: Any, start: Any, stop: Any) -> Any:
    start, stop = (emit_splat(builder, builder.trunc(bound, cgutils.int32_t)) for bound in (start, stop))
    lanes = INDICES(list(range(LANES)))
    return builder.and_(builder.icmp_signed(">=", lanes, start), builder.icmp_signed("<", lanes, stop))


def instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *arguments)` into a function that compiled code can call."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
            values = cgutils.unpack_tuple(builder, arguments[0])
            result = emit(builder, *values)
            return context.get_dummy_value() if signature.return_type == types.none else result

        def typer(_: Any, *arguments: Any) -> Any:
            return signature.return_type(types.StarArgTuple.from_types(signature.args)), generate

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate


@instruction(vector(integer))
def load(builder: Any, address: Any) -> Any:
    return builder.load(emit_pointer(builder, address, VECTOR), align=4)


@instruction(types.none(integer, vector))
def store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, emit_pointer(builder, address, VECTOR), align=4)


@instruction(types.none(integer, vector))
def stream(builder: Any, address: Any, value: Any) -> None:
    """Store a whole aligned vector past the caches. Other threads may miss it until a `fence`."""
    written = builder.store(value, emit_pointer(builder, address, VECTOR), align=4 * LANES)
    written.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))


@instruction(types.none())
def fence(builder: Any) -> None:
    builder.fence("seq_cst")


@instruction(vector(integer, integer, integer))
def load_lanes(builder: Any, address: Any, start: Any, stop: Any) -> Any:
    """Lanes outside [start, stop) are zero, and their memory is not touched."""
    arguments = emit_pointer(builder, address, VECTOR), cgutils.int32_t(4), _emit_mask(builder, start, stop)
    return emit_call(builder, f"llvm.masked.load.v{LANES}f32.p0", VECTOR, *arguments, VECTOR(None))


@instruction(types.none(integer, vector, integer, integer))
def store_lanes(builder: Any, address: Any, value: Any, start: Any, stop: Any) -> None:
    arguments = emit_pointer(builder, address, VECTOR), cgutils.int32_t(4), _emit_mask(builder, start, stop)
    emit_call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), value, *arguments)


@instruction(vector(integer, integer))
def ones_in_lanes(builder: Any, start: Any, stop: Any) -> Any:
    return builder.uitofp(_emit_mask(builder, start, stop), VECTOR)


def emit_prefetch(builder: Any, address: Any) -> None:
    read, into_second_level, data = (cgutils.int32_t(flag) for flag in (0, 2, 1))
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), emit_pointer(builder, address), read, into_second_level, data)


prefetch = instruction(types.none(integer))(emit_prefetch)


@instruction(types.none(integer, integer))
def copy_float(builder: Any, target: Any, source: Any) -> None:
    builder.store(builder.load(emit_pointer(builder, source)), emit_pointer(builder, target))


@instruction(vector(types.float32))
def splat(builder: Any, value: Any) -> Any:
    return emit_splat(builder, value)


@instruction(vector(integer))
def load_splat(builder: Any, address: Any) -> Any:
    return emit_splat(builder, builder.load(emit_pointer(builder, address)))


@instruction(vector(vector, vector, vector))
def fma(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    return emit_fma(builder, first, second, addend)


@instruction(vector(vector))
def rsqrt(builder: Any, value: Any) -> Any:
    return builder.fdiv(VECTOR([1.0] * LANES), emit_call(builder, f"llvm.sqrt.v{LANES}f32", VECTOR, value))


@instruction(types.none(integer, *[vector] * 9))
def add_lane_sums(builder: Any, address: Any, *values: Any) -> None:
    """Add the sum of each vector's lanes to one of the nine floats at `address`."""
    sums = [emit_lane_sums(builder, list(values[first : first + 4])) for first in range(0, len(values), 4)]
    for index in range(len(values)):
        pointer = builder.gep(emit_pointer(builder, address), [constant(index)])
        total = builder.extract_element(sums[index // 4], cgutils.int32_t(index % 4))
        builder.store(builder.fadd(builder.load(pointer), total), pointer)


def emit_lane_sums(builder: Any, values: list[Any]) -> Any:
    """Four floats: the sums of up to four vectors. Shuffles stay within groups of four lanes, where they are cheap."""

    def add_shuffled(first: Any, second: Any, *orders: list[int]) -> Any:
        masks = (ir.VectorType(cgutils.int32_t, len(order))(order) for order in orders)
        return builder.fadd(*(builder.shuffle_vector(first, second, mask) for mask in masks))

    def interleave(first: Any, second: Any, *low: int) -> Any:
        order = [group + lane for group in range(0, LANES, 4) for lane in low]
        return add_shuffled(first, second, order, [lane + 2 for lane in order])

    values = values + [VECTOR(None)] * (4 - len(values))
    halves = (interleave(*values[first : first + 2], 0, LANES, 1, LANES + 1) for first in (0, 2))
    sums = interleave(next(halves), next(halves), 0, 1, LANES, LANES + 1)
    while (half := sums.type.count // 2) >= 4:
        sums = add_shuffled(sums, sums, list(range(half)), list(range(half, 2 * half)))
    return sums


def _define_arithmetic(operation: Any, opcode: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: vector if left == right == vector else None)
    lower_builtin(operation, vector, vector)(lambda _, builder, __, operands: getattr(builder, opcode)(*operands))


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
