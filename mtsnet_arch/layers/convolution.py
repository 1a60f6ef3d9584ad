"""The ordinary convolutions between MTS layers."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from mtsnet_arch import ops
from mtsnet_arch.errors import InputError, require_choice
from mtsnet_arch.layers.base import FusedLayer


def conv3x3(in_channels: int, out_channels: int, bias: bool = True, **factory: Any) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=bias, **factory)


class Conv3x3(FusedLayer, nn.Conv2d):
    """A 3x3 convolution that can add a residual in the same pass."""

    def __init__(self, in_channels: int, out_channels: int, backend: str, bias: bool = True, **factory: Any) -> None:
        super().__init__(backend, in_channels, out_channels, 3, padding=1, bias=bias, **factory)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return ops.convolve(x, residual, self.weight, self.bias, backend=self.backend)


class Bottleneck(nn.Module):
    """SwinIR's "3conv": three convolutions through a quarter of the channels."""

    def __init__(self, channels: int, backend: str, **factory: Any) -> None:
        super().__init__()
        narrow = channels // 4
        if narrow == 0:
            raise InputError(f"resi_connection '3conv' needs at least 4 channels, got {channels}")
        self.narrow = Conv3x3(channels, narrow, backend, **factory)
        self.mix = nn.Conv2d(narrow, narrow, 1, **factory)
        self.widen = Conv3x3(narrow, channels, backend, **factory)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return self.widen(F.leaky_relu(self.mix(F.leaky_relu(self.narrow(x), 0.2)), 0.2), residual)


def residual_convolution(channels: int, resi_connection: str, backend: str, **factory: Any) -> nn.Module:
    """What precedes a residual sum. It is called with the input and the residual."""
    require_choice("resi_connection", resi_connection, ("1conv", "3conv"))
    if resi_connection == "1conv":
        return Conv3x3(channels, channels, backend, bias=False, **factory)
    return Bottleneck(channels, backend, **factory)


def convolution_macs(module: nn.Module, height: int, width: int) -> int:
    """Multiply-accumulates of the convolutions in `module`, run in order, following any upsampling."""
    pixels, total = height * width, 0
    for part in module.modules():
        if isinstance(part, nn.Conv2d):
            total += part.weight.numel() * pixels
        elif isinstance(part, nn.PixelShuffle):
            pixels *= part.upscale_factor**2
        elif isinstance(part, nn.Upsample) and isinstance(part.scale_factor, float):
            pixels *= int(part.scale_factor) ** 2
    return total
