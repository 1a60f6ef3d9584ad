"""The gated feed-forward on the CPU."""

import torch
from torch import Tensor

from mtsnet_arch.kernels.cpu.gating import Gating


def forward(precision: torch.dtype, *tensors: Tensor) -> Tensor:
    return Gating(*tensors).forward(precision, residual=None)


def backward(precision: torch.dtype, grad: Tensor, *tensors: Tensor) -> list[Tensor]:
    return Gating(*tensors).backward(grad)
