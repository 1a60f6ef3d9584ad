"""The multi-head gate on NVIDIA GPUs."""

import torch
from torch import Tensor

from mtsnet_arch.kernels.cuda import gating


def forward(
    precision: torch.dtype, x: Tensor, residual: Tensor | None, expand: Tensor, bias: Tensor, depthwise: Tensor
) -> Tensor:
    return gating.forward(precision, x, residual, (_whole_heads(expand, x.shape[1]), bias, depthwise), None)


def backward(
    precision: torch.dtype, grad: Tensor, x: Tensor, residual: None, expand: Tensor, bias: Tensor, depthwise: Tensor
) -> list[Tensor | None]:
    weights = _whole_heads(expand, x.shape[1]), bias, depthwise
    grad_x, grad_expand, *grad_others = gating.backward(precision, grad, x, weights, None)
    if grad_expand.shape != expand.shape:
        groups = x.shape[1] // expand.shape[1]
        blocks = grad_expand.view(groups, -1, groups, expand.shape[1])
        grad_expand = blocks.diagonal(dim1=0, dim2=2).permute(2, 0, 1).flatten(0, 1)
    return [grad_x, None, grad_expand, *grad_others]


def _whole_heads(expand: Tensor, channels: int) -> Tensor:
    """A head reads one group. Groups that cut across heads become one, with block-diagonal weights."""
    heads, groups = expand.shape[0] // (2 * channels), channels // expand.shape[1]
    return torch.block_diag(*expand.chunk(groups)) if heads % groups else expand
