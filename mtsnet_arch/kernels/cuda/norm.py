"""The norm over channels, and the one pass that readies an operation's input for its products."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from mtsnet_arch.kernels import NORM_EPSILON
from mtsnet_arch.kernels.cuda.launch import allocate, block_size, ceil_div, launch
from mtsnet_arch.kernels.cuda.tiles import locate, planar, store

EPSILON = tl.constexpr(NORM_EPSILON)
TILE_ELEMENTS = 4096


def stage(x: Tensor, out: Tensor, normalise: bool, weight: Tensor | None = None, bias: Tensor | None = None) -> None:
    """Copy a contiguous [B, C, pixels] into a [B, pixels, C or more] of any strides and dtype.

    The first spare channel is set to one, so that a product can add a bias, and the others to zero.
    """
    batch, channels, pixels = x.shape
    block_channels = block_size(out.shape[2])
    block_pixels = max(16, TILE_ELEMENTS // block_channels)
    launch(
        _stage,
        (batch * ceil_div(pixels, block_pixels),),
        *(x, weight, bias, out, pixels, *out.stride()),
        CHANNELS=channels,
        OUT_CHANNELS=out.shape[2],
        NORMALISE=normalise,
        BLOCK_PIXELS=block_pixels,
        BLOCK_CHANNELS=block_channels,
    )


def norm_backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of a norm's input, weight and bias. `grad` and `x` are contiguous [B, C, H, W]."""
    batch, channels, height, width = x.shape
    block_channels = block_size(channels)
    block_pixels = TILE_ELEMENTS // block_channels
    tiles = batch * ceil_div(height * width, block_pixels)
    grad_x, partial = allocate(x, x.dtype, *x.shape), allocate(x, torch.float32, tiles, 2, channels)
    launch(
        _norm_backward,
        (tiles,),
        *(grad, x, weight, grad_x, partial, height * width),
        CHANNELS=channels,
        BLOCK_PIXELS=block_pixels,
        BLOCK_CHANNELS=block_channels,
    )
    # Two sums, because an operator's results may not share memory.
    return grad_x, partial[:, 0].sum(0), partial[:, 1].sum(0)


@triton.jit
def normalised(values: tl.tensor, mask: tl.tensor, CHANNELS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """A [pixel, channel] tile, zero where masked, at zero mean and unit variance; and the factor that scaled it."""
    centred = tl.where(mask, values - tl.sum(values, 1)[:, None] / CHANNELS, 0.0)
    factor = tl.rsqrt(tl.sum(centred * centred, 1) / CHANNELS + EPSILON)[:, None]
    return centred * factor, factor


@triton.jit
def through_norm(grad: tl.tensor, unit: tl.tensor, factor: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    """The gradient before `normalised`, from its results and the gradient after it."""
    return factor * (grad - (tl.sum(grad, 1)[:, None] + unit * tl.sum(grad * unit, 1)[:, None]) / CHANNELS)


@triton.jit
def _stage(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, out: tl.tensor, pixels: tl.tensor,
    image_stride: tl.tensor, pixel_stride: tl.tensor, channel_stride: tl.tensor,
    CHANNELS: tl.constexpr, OUT_CHANNELS: tl.constexpr, NORMALISE: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    image, pixel = locate(tl.program_id(0), pixels, BLOCK_PIXELS)
    channel = tl.arange(0, BLOCK_CHANNELS)
    offsets, mask = planar(image, pixel, channel, pixels, CHANNELS)
    values = tl.load(x + offsets, mask, 0.0).to(tl.float32)
    if NORMALISE:
        values, _ = normalised(values, mask, CHANNELS)
    if weight is not None:
        values *= tl.load(weight + channel, channel < CHANNELS, 0.0).to(tl.float32)[None, :]
        values += tl.load(bias + channel, channel < CHANNELS, 0.0).to(tl.float32)[None, :]
    values = tl.where(channel[None, :] == CHANNELS, 1.0, values)
    out += image * image_stride + pixel.to(tl.int64)[:, None] * pixel_stride
    out += channel.to(tl.int64)[None, :] * channel_stride
    store(out, values, (pixel < pixels)[:, None] & (channel < OUT_CHANNELS)[None, :])


@triton.jit
def _norm_backward(
    grad: tl.tensor, x: tl.tensor, weight: tl.tensor, grad_x: tl.tensor, partial: tl.tensor, pixels: tl.tensor,
    CHANNELS: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    image, pixel = locate(tl.program_id(0), pixels, BLOCK_PIXELS)
    channel = tl.arange(0, BLOCK_CHANNELS)
    offsets, mask = planar(image, pixel, channel, pixels, CHANNELS)
    unit, factor = normalised(tl.load(x + offsets, mask, 0.0).to(tl.float32), mask, CHANNELS)
    after = tl.load(grad + offsets, mask, 0.0).to(tl.float32)
    partial += tl.program_id(0).to(tl.int64) * 2 * CHANNELS + channel
    tl.store(partial, tl.sum(after * unit, 0), channel < CHANNELS)
    tl.store(partial + CHANNELS, tl.sum(after, 0), channel < CHANNELS)
    after *= tl.load(weight + channel, channel < CHANNELS, 0.0).to(tl.float32)[None, :]
    store(grad_x + offsets, through_norm(after, unit, factor, CHANNELS), mask)
