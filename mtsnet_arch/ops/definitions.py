"""The operations in plain PyTorch. They run on any device and dtype, and are what is exported."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from mtsnet_arch.kernels import NORM_EPSILON
from mtsnet_arch.rounding import rescale


def normalise_channels(x: Tensor) -> Tensor:
    """Zero mean and unit variance over the channels of each pixel of [B, C, H, W]."""
    centred = x.to(torch.promote_types(x.dtype, torch.float32))  # squares overflow float16
    centred = centred - centred.mean(1, keepdim=True)
    return (centred * torch.rsqrt((centred * centred).mean(1, keepdim=True) + NORM_EPSILON)).to(x.dtype)


def tensor_sum(x: Tensor, norm_weight: Tensor | None, norm_bias: Tensor | None, *factors: Tensor) -> Tensor:
    """Eq. 7, after an optional layer norm over channels.

    Args:
        x: [B, C, H, W]. It is padded with zeros to a whole number of every window, and the output is cropped.
        norm_weight, norm_bias: [C] each, or None for no norm.
        factors: three for each scale: [T, height in, height out], [T, width in, width out], [T, C, D].
    """
    if any(x.shape[2 + axis] % factor.shape[1] for axis in (0, 1) for factor in factors[axis::3]):
        below, beside = (-x.shape[2 + axis] % math.lcm(*(one.shape[1] for one in factors[axis::3])) for axis in (0, 1))
        whole = tensor_sum(F.pad(x, (0, beside, 0, below)), norm_weight, norm_bias, *factors)
        height, width = (rescale(x.shape[2 + axis], *factors[axis].shape[1:]) for axis in (0, 1))
        return whole[:, :, :height, :width].contiguous()
    if norm_weight is not None and norm_bias is not None:
        x = normalise_channels(x) * norm_weight[:, None, None] + norm_bias[:, None, None]
    # In [B, H, C, W] order all three mode products read views, so no window is ever copied.
    rows = x.transpose(1, 2).contiguous()
    total = _one_scale(rows, *factors[:3])
    for first in range(3, len(factors), 3):
        total = total + _one_scale(rows, *factors[first : first + 3])
    return total.transpose(1, 2).contiguous()


def _one_scale(rows: Tensor, along_height: Tensor, along_width: Tensor, along_channels: Tensor) -> Tensor:
    batch, height, channels, width = rows.shape
    terms, window_height, out_window_height = along_height.shape
    _, window_width, out_window_width = along_width.shape
    down, across = height // window_height, width // window_width
    out_height, out_width = down * out_window_height, across * out_window_width

    y = _from_left(
        along_height.permute(2, 0, 1).flatten(0, 1), rows.view(batch * down, window_height, channels * width)
    )
    y = y.view(batch * out_height, terms, channels * across, window_width) @ along_width
    y = _from_left(along_channels.flatten(0, 1).T, y.view(batch * out_height, terms * channels, out_width))
    return y.view(batch, out_height, along_channels.shape[2], out_width)


def _from_left(matrix: Tensor, batch: Tensor) -> Tensor:
    # matmul would transpose and copy the whole batch when the matrix needs a gradient.
    return torch.bmm(matrix.expand(batch.shape[0], -1, -1), batch)


def multi_head_gate(x: Tensor, residual: Tensor | None, expand: Tensor, bias: Tensor, depthwise: Tensor) -> Tensor:
    """Eq. 14, added to an optional residual.

    Args:
        x, residual: [B, C, H, W].
        expand: [2 * heads * C, C / groups], its rows ordered [head, side of the product, channel].
        bias: [2 * heads * C].
        depthwise: [2 * heads * C, 3, 3].
    """
    batch, channels, height, width = x.shape
    heads = expand.shape[0] // (2 * channels)
    left, right = _sides(x, expand, bias, depthwise).reshape(batch, heads, 2, channels, height, width).unbind(2)
    gated = (left * right).sum(1, dtype=left.dtype)  # without a dtype, autocast on CUDA would sum a float32 copy
    return gated if residual is None else residual + gated


def gated_feed_forward(x: Tensor, expand: Tensor, bias: Tensor, depthwise: Tensor, project: Tensor) -> Tensor:
    """Eq. 12 on the normalised input, projected back and added to the input.

    Args:
        x: [B, C, H, W].
        expand: [2 * hidden, C], its rows ordered [side of the product, channel].
        bias: [2 * hidden].
        depthwise: [2 * hidden, 3, 3].
        project: [C, hidden].
    """
    left, right = _sides(normalise_channels(x), expand, bias, depthwise).chunk(2, 1)
    return x + F.conv2d(left * right, project[:, :, None, None])


def _sides(x: Tensor, expand: Tensor, bias: Tensor, depthwise: Tensor) -> Tensor:
    expanded = F.conv2d(x, expand[:, :, None, None], bias, groups=x.shape[1] // expand.shape[1])
    return F.conv2d(expanded, depthwise[:, None], padding=1, groups=depthwise.shape[0])


def convolve(x: Tensor, residual: Tensor | None, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 3x3 convolution with zero padding, added to an optional residual. `weight` is [D, C, 3, 3]."""
    y = F.conv2d(x, weight, bias, padding=1)
    return y if residual is None else residual + y
