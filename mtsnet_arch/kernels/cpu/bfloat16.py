"""bfloat16 products, on processors that multiply two such values in each lane at once.

To pack is to round two neighbours along a product's depth into one float's word, the first in its
low half. So addresses still count floats, and the depth halves. Sums stay in float32.
"""

from typing import Any

from llvmlite import ir

from mtsnet_arch.kernels.cpu.compiling import routine
from mtsnet_arch.kernels.cpu.vectors import (
    HAS_BFLOAT16,
    INDICES,
    IS_AMD,
    LANES,
    VECTOR,
    emit_call,
    instruction,
    load,
    splat,
    store,
    vector,
)

# Intel's processors have the instruction too, but take longer over it than over two float32 ones.
PACKING_IS_FASTER = HAS_BFLOAT16 and IS_AMD
_HALVES = ir.VectorType(ir.IntType(16), 2 * LANES)


def emit_packed_fma(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    factors = (builder.bitcast(factor, INDICES) for factor in (first, second))
    return emit_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", VECTOR, addend, *factors)


def emit_packed_along(builder: Any, first: Any, second: Any) -> Any:
    """The lanes of `first`, then those of `second`, two to a word."""
    return builder.bitcast(emit_call(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", _HALVES, second, first), VECTOR)


def emit_packed_across(builder: Any, first: Any, second: Any) -> Any:
    """Each word holds one lane of both."""
    halves = builder.bitcast(emit_packed_along(builder, first, second), _HALVES)
    order = [lane + side for lane in range(LANES) for side in (0, LANES)]
    return builder.bitcast(
        builder.shuffle_vector(halves, halves, ir.VectorType(INDICES.element, 2 * LANES)(order)), VECTOR
    )


@instruction(vector(vector, vector))
def _packed_across(builder: Any, first: Any, second: Any) -> Any:
    # Kernels hold the call on every processor, but reach it only on these.
    return emit_packed_across(builder, first, second) if HAS_BFLOAT16 else first


@routine
def pack_rows(first: int, stride: int, rows: int, columns: int) -> None:
    """Pack a matrix down its columns, into the first half of its rows."""
    for row in range(0, rows, 2):
        source, target = first + row * stride, first + row // 2 * stride
        for at in range(0, columns, LANES):
            second = load(source + stride + at) if row + 1 < rows else splat(0.0)
            store(target + at, _packed_across(load(source + at), second))
