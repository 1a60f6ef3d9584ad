"""bfloat16 products, on processors that multiply two such values in each lane at once.

Two neighbours along a product's depth are rounded and share one float's word, the first in its
low half. So addresses still count floats, and the depth halves. Sums stay in float32.
"""

from typing import Any

import torch
from llvmlite import ir

from mtsnet_arch.kernels.cpu.compiling import compiled, routine
from mtsnet_arch.kernels.cpu.memory import Floats, address, round_up, zeros
from mtsnet_arch.kernels.cpu.vectors import (
    HAS_BFLOAT16,
    INDICES,
    LANES,
    VECTOR,
    emit_call,
    instruction,
    load,
    splat,
    store,
    vector,
)

_HALVES = ir.VectorType(ir.IntType(16), 2 * LANES)


def values_per_word(precision: torch.dtype) -> int:
    return 2 if HAS_BFLOAT16 and precision == torch.bfloat16 else 1


def emit_pair_fma(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    factors = (builder.bitcast(factor, INDICES) for factor in (first, second))
    return emit_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", VECTOR, addend, *factors)


def emit_rounded(builder: Any, first: Any, second: Any) -> Any:
    """The lanes of `first`, then those of `second`, two to a word."""
    return builder.bitcast(emit_call(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", _HALVES, second, first), VECTOR)


def emit_paired(builder: Any, first: Any, second: Any) -> Any:
    """Each word holds one lane of both."""
    halves = builder.bitcast(emit_rounded(builder, first, second), _HALVES)
    order = [lane + side for lane in range(LANES) for side in (0, LANES)]
    return builder.bitcast(
        builder.shuffle_vector(halves, halves, ir.VectorType(INDICES.element, 2 * LANES)(order)), VECTOR
    )


@instruction(vector(vector, vector))
def _paired(builder: Any, first: Any, second: Any) -> Any:
    # Kernels hold the call on every processor, but reach it only on these.
    return emit_paired(builder, first, second) if HAS_BFLOAT16 else first


def _pair_planes(first: int, planes: int, stride: int, pixels: int) -> None:
    """Replace the first half of the planes by their pairs."""
    for plane in range(0, planes, 2):
        source, target = first + plane * stride, first + plane // 2 * stride
        for at in range(0, pixels, LANES):
            second = load(source + stride + at) if plane + 1 < planes else splat(0.0)
            store(target + at, _paired(load(source + at), second))


pair_planes = routine(_pair_planes)


def packed(matrices: Floats, per_word: int, axis: int) -> Floats:
    """Weights with `per_word` neighbours along `axis` in each word."""
    if per_word == 1:
        return matrices
    by_depth = matrices.swapaxes(0, axis)
    depth, size = len(by_depth), by_depth[0].size
    planes = zeros(depth, round_up(size, LANES))
    planes[:, :size] = by_depth.reshape(depth, size)
    compiled(_pair_planes).ctypes(address(planes), depth, planes.shape[1], size)
    return planes[: -(-depth // 2), :size].reshape(-1, *by_depth.shape[1:]).swapaxes(0, axis).copy()
