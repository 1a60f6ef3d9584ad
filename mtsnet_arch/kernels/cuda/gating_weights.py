"""Packing the weights of the gate and the feed-forward for their kernels, and unpacking their gradients.

Wide channels are ordered [head, side, unit], with PADDED_UNITS units. The bias is the weight of the staged
channel of ones, which is zero outside the image.
"""

import triton
import triton.language as tl

from mtsnet_arch.kernels.cuda.tiles import store


@triton.jit
def parameter_rows(wide: tl.tensor, UNITS: tl.constexpr, PADDED_UNITS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Where the parameters, which have no padding, keep these wide channels; and which are not padding."""
    unit = wide % PADDED_UNITS
    return wide // PADDED_UNITS * UNITS + unit, unit < UNITS


@triton.jit
def _expand_with_bias(
    expand: tl.tensor, bias: tl.tensor, row: tl.tensor, real: tl.tensor, channel: tl.tensor, GROUP_WIDTH: tl.constexpr
) -> tl.tensor:
    weights = tl.load(expand + row[:, None] * GROUP_WIDTH + channel, real[:, None] & (channel < GROUP_WIDTH), 0.0)
    biases = tl.load(bias + row, real, 0.0)[:, None]
    return tl.where(channel == GROUP_WIDTH, biases.to(tl.float32), weights.to(tl.float32))


@triton.jit
def pack(
    expand: tl.tensor, bias: tl.tensor, depthwise: tl.tensor, matrix: tl.tensor, taps: tl.tensor,
    UNITS: tl.constexpr, PADDED_UNITS: tl.constexpr, GROUP_WIDTH: tl.constexpr, STAGED: tl.constexpr,
    BLOCK_WIDE: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """Write `matrix`, [wide channel, staged channel], and `taps`, [tap, wide channel]."""
    wide, channel = tl.program_id(0) * BLOCK_WIDE + tl.arange(0, BLOCK_WIDE), tl.arange(0, BLOCK_CHANNELS)[None, :]
    row, real = parameter_rows(wide, UNITS, PADDED_UNITS)
    weights = _expand_with_bias(expand, bias, row, real, channel, GROUP_WIDTH)
    store(matrix + wide[:, None] * STAGED + channel, weights, channel < STAGED)
    for tap in tl.static_range(9):
        factors = tl.load(depthwise + row * 9 + tap, real, 0.0).to(tl.float32)
        tl.store(taps + tap * tl.num_programs(0) * BLOCK_WIDE + wide, factors)


@triton.jit
def unfold_grad(
    expand: tl.tensor, bias: tl.tensor, depthwise: tl.tensor, grad_folded: tl.tensor,
    grad_expand: tl.tensor, grad_bias: tl.tensor, grad_depthwise: tl.tensor,
    UNITS: tl.constexpr, PADDED_UNITS: tl.constexpr, GROUP_WIDTH: tl.constexpr, STAGED: tl.constexpr,
    BLOCK_WIDE: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """`grad_folded`, [wide channel, tap, staged channel], is the gradient of both convolutions taken as one."""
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
