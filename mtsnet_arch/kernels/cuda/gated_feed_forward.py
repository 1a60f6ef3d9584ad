"""The gated feed-forward on NVIDIA GPUs."""

import torch
from torch import Tensor

from mtsnet_arch.kernels.cuda import gating


def forward(precision: torch.dtype, x: Tensor, *weights: Tensor) -> Tensor:
    return gating.forward(precision, x, None, weights[:3], weights[3])


def backward(precision: torch.dtype, grad: Tensor, x: Tensor, *weights: Tensor) -> list[Tensor]:
    return gating.backward(precision, grad, x, weights[:3], weights[3])
