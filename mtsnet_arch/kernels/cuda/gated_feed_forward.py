"""The gated feed-forward on NVIDIA GPUs."""

import torch
from torch import Tensor

from mtsnet_arch.kernels.cuda.gating import Gating


def forward(precision: torch.dtype, *tensors: Tensor) -> Tensor:
    gating = Gating(precision, *tensors)
    return gating.forward(residual=gating.x)


def backward(precision: torch.dtype, grad: Tensor, *tensors: Tensor) -> list[Tensor]:
    return Gating(precision, *tensors).backward(grad)
