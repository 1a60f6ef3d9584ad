"""The kernel that takes the sides' gradients back to the input. `gating` describes the tensors."""

import triton
import triton.language as tl

from mtsnet_arch.kernels.cuda.gating_weights import parameter_rows
from mtsnet_arch.kernels.cuda.norm import normalised, through_norm
from mtsnet_arch.kernels.cuda.tiles import locate, neighbour, planar, product, store


@triton.jit
def input_backward(
    grad_sides: tl.tensor, taps: tl.tensor, expand: tl.tensor, x: tl.tensor, grad: tl.tensor, grad_x: tl.tensor,
    height: tl.tensor, width: tl.tensor,
    GROUPS: tl.constexpr, GROUP_WIDTH: tl.constexpr, GROUP_WIDE: tl.constexpr, UNITS: tl.constexpr,
    PADDED_UNITS: tl.constexpr,
    MODE: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_WIDE: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """Back through both convolutions; and, given `x` and `grad`, through the norm and the residual sum."""
    pixels = height * width
    plane, pixel = locate(tl.program_id(0), pixels, BLOCK_PIXELS)  # a plane is one group of one image
    group = (plane % GROUPS).to(tl.int32)
    grad_sides += plane * pixels * GROUP_WIDE
    channel = tl.arange(0, BLOCK_CHANNELS)
    total = tl.full((BLOCK_PIXELS, BLOCK_CHANNELS), 0.0, tl.float32)
    for first in range(0, GROUP_WIDE, BLOCK_WIDE):
        wide = first + tl.arange(0, BLOCK_WIDE)
        grad_expanded = tl.full((BLOCK_PIXELS, BLOCK_WIDE), 0.0, tl.float32)
        for tap in tl.range(9, loop_unroll_factor=3):
            source, inside = neighbour(pixel[:, None], 8 - tap, height, width)
            values = tl.load(grad_sides + (source * GROUP_WIDE + wide[None, :]), inside, 0.0).to(tl.float32)
            grad_expanded += values * tl.load(taps + (tap * GROUPS + group) * GROUP_WIDE + wide)[None, :]
        row, real = parameter_rows(group * GROUP_WIDE + wide[:, None], UNITS, PADDED_UNITS)
        weights = tl.load(expand + row * GROUP_WIDTH + channel[None, :], real & (channel < GROUP_WIDTH), 0.0)
        total = product(grad_expanded, weights, total, grad_sides.dtype.element_ty, MODE)
    offsets, mask = planar(plane, pixel, channel, pixels, GROUP_WIDTH)
    if x is not None:
        unit, factor = normalised(tl.load(x + offsets, mask, 0.0).to(tl.float32), mask, GROUP_WIDTH)
        total = through_norm(total, unit, factor, GROUP_WIDTH) + tl.load(grad + offsets, mask, 0.0).to(tl.float32)
    store(grad_x + offsets, total, mask)
