"""Folding a 1x1 convolution, its bias and a depthwise 3x3 convolution into one matrix, and back.

The matrix is [wide channel, tap, staged channel]. Its wide channels are ordered [head, unit, side],
so that both sides of a product land in one thread, and each head has PADDED_UNITS units.
The bias is the weight of the staged channel of ones, which is zero outside the image.
"""

import triton
import triton.language as tl

from mtsnet_arch.kernels.cuda.tiles import store


@triton.jit
def parameter_rows(wide: tl.tensor, UNITS: tl.constexpr, PADDED_UNITS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Where the parameters, ordered [head, side, unit], keep these wide channels; and which are not padding."""
    head, unit, side = wide // (2 * PADDED_UNITS), wide // 2 % PADDED_UNITS, wide % 2
    return (head * 2 + side) * UNITS + unit, unit < UNITS


@triton.jit
def _expand_with_bias(
    expand: tl.tensor, bias: tl.tensor, row: tl.tensor, real: tl.tensor, channel: tl.tensor, GROUP_WIDTH: tl.constexpr
) -> tl.tensor:
    weights = tl.load(expand + row[:, None] * GROUP_WIDTH + channel, real[:, None] & (channel < GROUP_WIDTH), 0.0)
    biases = tl.load(bias + row, real, 0.0)[:, None]
    return tl.where(channel == GROUP_WIDTH, biases.to(tl.float32), weights.to(tl.float32))


@triton.jit
def fold(
    expand: tl.tensor, bias: tl.tensor, depthwise: tl.tensor, folded: tl.tensor, taps: tl.tensor,
    UNITS: tl.constexpr, PADDED_UNITS: tl.constexpr, GROUP_WIDTH: tl.constexpr, STAGED: tl.constexpr,
    BLOCK_WIDE: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """Also writes the depthwise weights as `taps`, [tap, wide channel]."""
    wide, channel = tl.program_id(0) * BLOCK_WIDE + tl.arange(0, BLOCK_WIDE), tl.arange(0, BLOCK_CHANNELS)[None, :]
    row, real = parameter_rows(wide, UNITS, PADDED_UNITS)
    weights = _expand_with_bias(expand, bias, row, real, channel, GROUP_WIDTH)
    for tap in range(9):
        factors = tl.load(depthwise + row * 9 + tap, real, 0.0).to(tl.float32)
        tl.store(taps + tap * tl.num_programs(0) * BLOCK_WIDE + wide, factors)
        store(folded + (wide[:, None] * 9 + tap) * STAGED + channel, weights * factors[:, None], channel < STAGED)


@triton.jit
def unfold_grad(
    expand: tl.tensor, bias: tl.tensor, depthwise: tl.tensor, grad_folded: tl.tensor,
    grad_expand: tl.tensor, grad_bias: tl.tensor, grad_depthwise: tl.tensor,
    UNITS: tl.constexpr, PADDED_UNITS: tl.constexpr, GROUP_WIDTH: tl.constexpr, STAGED: tl.constexpr,
    BLOCK_WIDE: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    wide, channel = tl.program_id(0) * BLOCK_WIDE + tl.arange(0, BLOCK_WIDE), tl.arange(0, BLOCK_CHANNELS)[None, :]
    row, real = parameter_rows(wide, UNITS, PADDED_UNITS)
    weights = _expand_with_bias(expand, bias, row, real, channel, GROUP_WIDTH)
    total = tl.full((BLOCK_WIDE, BLOCK_CHANNELS), 0.0, tl.float32)
    for tap in range(9):
        grad = tl.load(grad_folded + (wide[:, None] * 9 + tap) * STAGED + channel, channel < STAGED, 0.0)
        total += grad * tl.load(depthwise + row * 9 + tap, real, 0.0).to(tl.float32)[:, None]
        tl.store(grad_depthwise + row * 9 + tap, tl.sum(grad * weights, 1), real)
    tl.store(grad_expand + row[:, None] * GROUP_WIDTH + channel, total, real[:, None] & (channel < GROUP_WIDTH))
    tl.store(grad_bias + row, tl.sum(tl.where(channel == GROUP_WIDTH, total, 0.0), 1), real)
