"""The tensor sum on NVIDIA GPUs.

One kernel applies every scale and term. With the factors transposed, it gives the input's gradient.
The factors' gradients take a workspace, for one scale and a few images at a time.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mtsnet_arch.kernels.cuda import launch, tensor_sum_tiles
from mtsnet_arch.kernels.cuda.launch import allocate, block_size, ceil_div
from mtsnet_arch.kernels.cuda.norm import norm_backward, stage
from mtsnet_arch.kernels.cuda.pixel_sums import sum_outer_products

SIDE = tensor_sum_tiles.SIDE.value
SMALLEST_BACKWARD_TILE = 32


def forward(precision: torch.dtype, x: Tensor, norm_weight: Any, norm_bias: Any, *factors: Tensor) -> Tensor:
    contiguous = [factor.contiguous() for factor in factors]
    return _sum_scales(_staged(precision, x.contiguous(), norm_weight, norm_bias), contiguous, precision)


def backward(
    precision: torch.dtype, grad: Tensor, x: Tensor, norm_weight: Any, norm_bias: Any, *factors: Tensor
) -> list[Tensor | None]:
    x, grad = x.contiguous(), grad.to(precision).contiguous()
    contiguous = [factor.contiguous() for factor in factors]
    staged = _staged(precision, x, norm_weight, norm_bias)
    grad_factors = []
    for first in range(0, len(factors), 3):
        scale = contiguous[first : first + 3]
        workspace = 2 * len(scale[0]) * x.shape[1] * grad.shape[2] * grad.shape[3] * precision.itemsize
        grad_factors += launch.sum_over_images(_scale_backward, workspace, (staged, grad), *scale)
    if norm_weight is None:
        return [_sum_scales(grad, contiguous, x.dtype, transposed=True), None, None, *grad_factors]
    grad_staged = _sum_scales(grad, contiguous, torch.float32, transposed=True)
    return [*norm_backward(grad_staged, x, norm_weight.contiguous()), *grad_factors]


def _staged(precision: torch.dtype, x: Tensor, norm_weight: Any, norm_bias: Any) -> Tensor:
    """The input, normalised and rounded once, because every tile of a window reads all of it."""
    if norm_weight is None:
        return x.to(precision)
    staged = allocate(x, precision, *x.shape)
    stage(x.flatten(2), staged.flatten(2).mT, True, norm_weight.contiguous(), norm_bias.contiguous())
    return staged


def _sum_scales(x: Tensor, factors: Sequence[Tensor], dtype: torch.dtype, transposed: bool = False) -> Tensor:
    batch, channels, height, width = x.shape
    sizes = [factor.shape[:0:-1] if transposed else factor.shape[1:] for factor in factors]
    (high, out_high), (wide, out_wide), (_, out_channels) = sizes[:3]
    out_height, out_width = height // high * out_high, width // wide * out_wide
    half = x.itemsize == 2
    scales = []
    for first in range(0, len(factors), 3):
        down, across = sizes[first : first + 2]
        block_columns = min(block_size(_reach(*across)), 64 if half else 16)
        scales += [len(factors[first]), *down, _reach(*down), *across, _reach(*across), block_columns]
    block_channels = min(block_size(out_channels), 64)
    out = allocate(x, dtype, batch, out_channels, out_height, out_width)
    launch.launch(
        tensor_sum_tiles.sum_scales,
        (batch * ceil_div(out_height, SIDE) * ceil_div(out_width, SIDE), ceil_div(out_channels, block_channels)),
        *(x, tuple(factors), out, height, width, out_height, out_width),
        SCALES=tuple(scales),
        CHANNELS=channels,
        OUT_CHANNELS=out_channels,
        TRANSPOSED=transposed,
        MODE=launch.product_mode(x.dtype, convolution=False),
        BLOCK_CHANNELS=block_channels,
        num_warps=8,
        num_stages=2,
    )
    return out


def _reach(window: int, out_window: int) -> int:
    """The most input pixels along one axis that a tile depends on: all those of the windows it touches."""
    latest_start = out_window - math.gcd(SIDE, out_window)
    return ceil_div(latest_start + SIDE, out_window) * window


def _scale_backward(
    x: Tensor, grad: Tensor, along_height: Tensor, along_width: Tensor, along_channels: Tensor
) -> list[Tensor]:
    batch, channels, height, width = x.shape
    (terms, high, out_high), (_, wide, out_wide) = along_height.shape, along_width.shape
    mode = launch.product_mode(x.dtype, convolution=False)
    shape = batch, terms * channels, grad.shape[2] * grad.shape[3]
    spatial, grad_spatial = allocate(x, x.dtype, *shape), allocate(x, x.dtype, *shape)
    torch.bmm(along_channels.flatten(0, 1).to(x.dtype).expand(batch, -1, -1), grad.flatten(2), out=grad_spatial)

    (block_rows, down), (block_columns, across) = _backward_tile(high, out_high), _backward_tile(wide, out_wide)
    tiles = batch * channels * ceil_div(height // high, down) * ceil_div(width // wide, across)
    shares, steps = launch.share_steps(tiles, terms)
    partial_height = allocate(x, torch.float32, shares, terms, block_rows, block_rows)
    partial_width = allocate(x, torch.float32, shares, terms, block_columns, block_columns)
    launch.launch(
        tensor_sum_tiles.spatial_backward,
        (terms, shares),
        *(x, along_height, along_width, grad_spatial, spatial, partial_height, partial_width),
        *(batch * channels, channels, height, width, *grad.shape[2:], steps),
        HIGH=high,
        OUT_HIGH=out_high,
        DOWN=down,
        WIDE=wide,
        OUT_WIDE=out_wide,
        ACROSS=across,
        MODE=mode,
        BLOCK_ROWS=block_rows,
        BLOCK_COLUMNS=block_columns,
        num_warps=4 if x.itemsize == 2 else 8,
        num_stages=3 if x.itemsize == 2 else 1,
    )
    grad_channels = sum_outer_products(spatial.mT[:, None], grad.flatten(2).mT[:, None], grad.shape[3], mode)
    return [
        _sum_diagonal(partial_height, down, high, out_high),
        _sum_diagonal(partial_width, across, wide, out_wide),
        grad_channels.view(along_channels.shape),
    ]


def _backward_tile(window: int, out_window: int) -> tuple[int, int]:
    """The side of a tile, and the number of whole windows along it."""
    larger = max(window, out_window)
    side = max(block_size(larger), SMALLEST_BACKWARD_TILE)
    return side, side // larger


def _sum_diagonal(partial: Tensor, windows: int, window: int, out_window: int) -> Tensor:
    used = partial[:, :, : windows * window, : windows * out_window]
    blocks = used.unflatten(3, (windows, out_window)).unflatten(2, (windows, window))
    return blocks.diagonal(dim1=2, dim2=4).sum((0, 4))
