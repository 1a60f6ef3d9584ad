"""The ordinary convolutions between MTS layers."""

from typing import Any

from torch import nn

from mtsnet_arch.errors import InputError, require_choice


def conv3x3(in_channels: int, out_channels: int, bias: bool = True, **factory: Any) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=bias, **factory)


def residual_convolution(channels: int, resi_connection: str, **factory: Any) -> nn.Module:
    """What precedes a residual sum: one 3x3 convolution, or SwinIR's bottleneck of three."""
    require_choice("resi_connection", resi_connection, ("1conv", "3conv"))
    if resi_connection == "1conv":
        return conv3x3(channels, channels, bias=False, **factory)
    narrow = channels // 4
    if narrow == 0:
        raise InputError(f"resi_connection '3conv' needs at least 4 channels, got {channels}")
    return nn.Sequential(
        conv3x3(channels, narrow, **factory),
        nn.LeakyReLU(0.2),
        nn.Conv2d(narrow, narrow, 1, **factory),
        nn.LeakyReLU(0.2),
        conv3x3(narrow, channels, **factory),
    )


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
