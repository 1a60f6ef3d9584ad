"""Kernels of the gate and the feed-forward. `gating` describes the tensors."""

import triton
import triton.language as tl

from mtsnet_arch.kernels.cuda.gating_weights import parameter_rows
from mtsnet_arch.kernels.cuda.norm import normalised, through_norm
from mtsnet_arch.kernels.cuda.tiles import locate, neighbour, planar, product, store


@triton.jit
def _sides(
    staged: tl.tensor, folded: tl.tensor, pixel: tl.tensor, first_unit: tl.tensor, height: tl.tensor, width: tl.tensor,
    STAGED: tl.constexpr, MODE: tl.constexpr, BLOCK_UNITS: tl.constexpr, BLOCK_INNER: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Both sides, [pixel, unit] each. `staged` points at one group of one image; units count across heads."""
    folded += (2 * first_unit + tl.arange(0, 2 * BLOCK_UNITS))[None, :] * (9 * STAGED)
    both = tl.full((pixel.shape[0], 2 * BLOCK_UNITS), 0.0, tl.float32)
    for first in range(0, 9 * STAGED, BLOCK_INNER):
        inner = first + tl.arange(0, BLOCK_INNER)
        source, inside = neighbour(pixel[:, None], (inner // STAGED)[None, :], height, width)
        values = tl.load(staged + (source * STAGED + (inner % STAGED)[None, :]), inside & (inner < 9 * STAGED), 0.0)
        weights = tl.load(folded + inner[:, None], inner[:, None] < 9 * STAGED, 0.0)
        both = product(values, weights, both, values.dtype, MODE)
    return tl.split(tl.reshape(both, (pixel.shape[0], BLOCK_UNITS, 2)))


@triton.jit
def gate_forward(
    staged: tl.tensor, folded: tl.tensor, residual: tl.tensor, out: tl.tensor, height: tl.tensor, width: tl.tensor,
    HEADS: tl.constexpr, GROUPS: tl.constexpr, UNITS: tl.constexpr, PADDED_UNITS: tl.constexpr, STAGED: tl.constexpr,
    MODE: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_UNITS: tl.constexpr, BLOCK_INNER: tl.constexpr,
) -> None:  # fmt: skip
    pixels = height * width
    image, pixel = locate(tl.program_id(0), pixels, BLOCK_PIXELS)
    first = tl.program_id(1) * BLOCK_UNITS
    total = tl.full((BLOCK_PIXELS, BLOCK_UNITS), 0.0, tl.float32)
    for head in range(HEADS):
        group = staged + (image * GROUPS + head // (HEADS // GROUPS)) * pixels * STAGED
        first_unit = head * PADDED_UNITS + first
        left, right = _sides(group, folded, pixel, first_unit, height, width, STAGED, MODE, BLOCK_UNITS, BLOCK_INNER)
        total += left * right
    offsets, mask = planar(image, pixel, first + tl.arange(0, BLOCK_UNITS), pixels, UNITS)
    if residual is not None:
        total += tl.load(residual + offsets, mask, 0.0).to(tl.float32)
    store(out + offsets, total, mask)


@triton.jit
def feed_forward(
    staged: tl.tensor, folded: tl.tensor, project: tl.tensor, x: tl.tensor, out: tl.tensor,
    height: tl.tensor, width: tl.tensor,
    CHANNELS: tl.constexpr, UNITS: tl.constexpr, PADDED_UNITS: tl.constexpr, STAGED: tl.constexpr,
    MODE: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_UNITS: tl.constexpr, BLOCK_INNER: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    pixels = height * width
    image, pixel = locate(tl.program_id(0), pixels, BLOCK_PIXELS)
    staged += image * pixels * STAGED
    channel = tl.arange(0, BLOCK_CHANNELS)
    total = tl.full((BLOCK_PIXELS, BLOCK_CHANNELS), 0.0, tl.float32)
    for first in range(0, PADDED_UNITS, BLOCK_UNITS):
        left, right = _sides(staged, folded, pixel, first, height, width, STAGED, MODE, BLOCK_UNITS, BLOCK_INNER)
        unit = (first + tl.arange(0, BLOCK_UNITS))[:, None]
        weights = tl.load(project + channel[None, :] * UNITS + unit, (channel < CHANNELS) & (unit < UNITS), 0.0)
        total = product(left * right, weights, total, staged.dtype.element_ty, MODE)
    offsets, mask = planar(image, pixel, channel, pixels, CHANNELS)
    store(out + offsets, total + tl.load(x + offsets, mask, 0.0).to(tl.float32), mask)


@triton.jit
def sides_backward(
    staged: tl.tensor, folded: tl.tensor, project: tl.tensor, grad: tl.tensor, grad_sides: tl.tensor, gated: tl.tensor,
    height: tl.tensor, width: tl.tensor,
    CHANNELS: tl.constexpr, HEADS: tl.constexpr, GROUPS: tl.constexpr, UNITS: tl.constexpr,
    PADDED_UNITS: tl.constexpr, STAGED: tl.constexpr,
    MODE: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_UNITS: tl.constexpr, BLOCK_INNER: tl.constexpr,
) -> None:  # fmt: skip
    """Recompute the sides and store their gradients. With a projection, store their product too."""
    BLOCKS: tl.constexpr = HEADS * PADDED_UNITS // BLOCK_UNITS
    GROUP_UNITS: tl.constexpr = HEADS // GROUPS * PADDED_UNITS
    pixels = height * width
    image, pixel = locate(tl.program_id(0) // BLOCKS, pixels, BLOCK_PIXELS)
    first = tl.program_id(0) % BLOCKS * BLOCK_UNITS
    start = (image * GROUPS + first // GROUP_UNITS) * pixels
    staged += start * STAGED
    left, right = _sides(staged, folded, pixel, first, height, width, STAGED, MODE, BLOCK_UNITS, BLOCK_INNER)
    unit = tl.multiple_of(first % PADDED_UNITS, BLOCK_UNITS) + tl.arange(0, BLOCK_UNITS)
    position, present = (start + pixel)[:, None], (pixel < pixels)[:, None]
    if project is None:
        offsets, mask = planar(image, pixel, unit, pixels, CHANNELS)
        grad_gated = tl.load(grad + offsets, mask, 0.0).to(tl.float32)
    else:
        store(gated + position * PADDED_UNITS + unit[None, :], left * right, present)
        grad_gated = tl.full((BLOCK_PIXELS, BLOCK_UNITS), 0.0, tl.float32)
        for first_channel in range(0, CHANNELS, 16):
            channel = first_channel + tl.arange(0, 16)
            offsets, mask = planar(image, pixel, channel, pixels, CHANNELS)
            real = (channel < CHANNELS)[:, None] & (unit < UNITS)[None, :]
            weights = tl.load(project + channel[:, None] * UNITS + unit[None, :], real, 0.0)
            grad_gated = product(tl.load(grad + offsets, mask, 0.0), weights, grad_gated, staged.dtype.element_ty, MODE)
    both = tl.reshape(tl.join(grad_gated * right, grad_gated * left), (BLOCK_PIXELS, 2 * BLOCK_UNITS))
    wide = 2 * tl.multiple_of(first % GROUP_UNITS, BLOCK_UNITS) + tl.arange(0, 2 * BLOCK_UNITS)
    store(grad_sides + position * (2 * GROUP_UNITS) + wide[None, :], both, present)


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
