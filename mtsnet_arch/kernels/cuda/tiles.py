"""Pieces of kernels: rounding, products, and finding pixels."""

import triton
import triton.language as tl

from mtsnet_arch.kernels.cuda import coverage

INTERPRETED = tl.constexpr(coverage.INTERPRETED)


@triton.jit
def rounded(values: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    if INTERPRETED and DTYPE.is_bf16():  # the interpreter would truncate, where a GPU rounds to nearest even
        bits = values.to(tl.float32).to(tl.uint32, bitcast=True)
        result = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(tl.uint16).to(DTYPE, bitcast=True)
    else:
        result = values.to(DTYPE)
    return result


@triton.jit
def store(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    tl.store(pointers, rounded(values, pointers.dtype.element_ty), mask)


@triton.jit
def product(left: tl.tensor, right: tl.tensor, total: tl.tensor, DTYPE: tl.constexpr, MODE: tl.constexpr) -> tl.tensor:
    """total + left @ right in float32, with the operands rounded to DTYPE. `total` may be None."""
    if left.dtype != DTYPE:
        left = rounded(left, DTYPE)
    if right.dtype != DTYPE:
        right = rounded(right, DTYPE)
    if INTERPRETED:  # it would multiply the bit patterns of bfloat16
        left, right = left.to(tl.float32), right.to(tl.float32)
    return tl.dot(left, right, total, input_precision=MODE)


@triton.jit
def below(index: tl.tensor, limit: tl.tensor, condition: tl.tensor) -> tl.tensor:
    """(index < limit) & condition. Triton 3.9's interpreter makes integers of a scalar condition that it broadcasts."""
    return index < tl.where(condition, limit, 0)


@triton.jit
def locate(tile: tl.tensor, pixels: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """A tile's image, as int64, and the numbers of its pixels. The last tile of an image may overhang."""
    tiles = (pixels + BLOCK - 1) // BLOCK
    return (tile // tiles).to(tl.int64), tile % tiles * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def neighbour(pixel: tl.tensor, tap: tl.tensor, height: tl.tensor, width: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The pixel under one of the nine taps of a 3x3 kernel, as int64, and whether it lies in the image."""
    down, across = tap // 3 - 1, tap % 3 - 1
    row, column = pixel // width + down, pixel % width + across
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    return (pixel + down * width + across).to(tl.int64), inside


@triton.jit
def planar(
    image: tl.tensor, pixel: tl.tensor, channel: tl.tensor, pixels: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Offsets and mask of a [pixel, channel] tile of a contiguous [B, CHANNELS, pixels]. `image` is int64."""
    offsets = (image * CHANNELS + channel)[None, :] * pixels + pixel[:, None]
    return offsets, (pixel < pixels)[:, None] & (channel < CHANNELS)[None, :]
