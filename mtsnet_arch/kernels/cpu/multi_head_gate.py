"""The multi-head gate on the CPU."""

import torch
from torch import Tensor

from mtsnet_arch.kernels.cpu.gating import Gating
from mtsnet_arch.kernels.cpu.memory import floats


def forward(
    precision: torch.dtype, x: Tensor, residual: Tensor | None, expand: Tensor, bias: Tensor, depthwise: Tensor
) -> Tensor:
    return Gating(x, expand, bias, depthwise, None).forward(precision, None if residual is None else floats(residual))


def backward(
    precision: torch.dtype, grad: Tensor, x: Tensor, residual: None, expand: Tensor, bias: Tensor, depthwise: Tensor
) -> list[Tensor | None]:
    grad_x, *grad_weights, _ = Gating(x, expand, bias, depthwise, None).backward(grad)
    return [grad_x, None, *grad_weights]
