"""The norm over channels, and the one pass that readies an operation's input for its products."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from mtsnet_arch.kernels import NORM_EPSILON
from mtsnet_arch.kernels.cuda.launch import Launch, allocate, block_size, ceil_div
from mtsnet_arch.kernels.cuda.tiles import locate, planar, store
from mtsnet_arch.kernels.cuda.tuning import NORM_TILE

EPSILON = tl.constexpr(NORM_EPSILON)


def staging(batch: int, channels: int, pixels: int, normalise: bool, spread_to: int | None = None) -> Launch:
    """Copies a contiguous [B, C, pixels] to any dtype. It takes the input, a weight and bias or None, and the output.

    Given `spread_to`, the output is [B, pixels, spread_to]. Its first spare channel is one, so that a product can add a
    bias, and the others are zero.
    """
    block_channels = block_size(spread_to or channels)
    block_pixels = max(16, NORM_TILE // block_channels)
    strides = (pixels * spread_to, spread_to, 1) if spread_to else (channels * pixels, 1, pixels)
    return Launch(
        _stage,
        (batch * ceil_div(pixels, block_pixels),),
        *(pixels, *strides),
        CHANNELS=channels,
        OUT_CHANNELS=spread_to or channels,
        NORMALISE=normalise,
        BLOCK_PIXELS=block_pixels,
        BLOCK_CHANNELS=block_channels,
    )


class Norm:
    """The layer norm of a contiguous [B, C, H, W], with a weight and a bias."""

    def __init__(self, shape: torch.Size) -> None:
        batch, channels, height, width = self.shape = tuple(shape)
        self.stage = staging(batch, channels, height * width, normalise=True)
        block_channels = block_size(channels)
        block_pixels = NORM_TILE // block_channels
        tiles = batch * ceil_div(height * width, block_pixels)
        self.partial_shape = tiles, 2, channels
        blocks = {"BLOCK_PIXELS": block_pixels, "BLOCK_CHANNELS": block_channels}
        self.differentiate = Launch(_norm_backward, (tiles,), height * width, CHANNELS=channels, **blocks)

    def forward(self, precision: torch.dtype, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        staged = allocate(x, precision, self.shape)
        self.stage(x, weight.contiguous(), bias.contiguous(), staged)
        return staged

    def backward(self, grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        """Gradients of the input, the weight and the bias."""
        grad_x, partial = allocate(x, x.dtype, self.shape), allocate(x, torch.float32, self.partial_shape)
        self.differentiate(grad, x, weight.contiguous(), grad_x, partial)
        return grad_x, *partial.sum(0).unbind()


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
