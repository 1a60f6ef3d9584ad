"""SwinIR's three ways from features to a larger image."""

from typing import Any

from torch import nn

from mtsnet_arch.errors import InputError, require_choice
from mtsnet_arch.layers.convolution import conv3x3

UPSAMPLERS = ("pixelshuffle", "pixelshuffledirect", "nearest+conv")
FEATURES = 64


def build_upsampler(upsampler: str, upscale: int, channels: int, out_channels: int, **factory: Any) -> nn.Module:
    require_choice("upsampler", upsampler, UPSAMPLERS)
    if upsampler == "pixelshuffledirect":
        return nn.Sequential(conv3x3(channels, upscale**2 * out_channels, **factory), nn.PixelShuffle(upscale))
    if upscale != 3 and upscale.bit_count() != 1:
        raise InputError(f"upscale must be 3 or a power of 2 with upsampler {upsampler!r}, got {upscale}")
    steps = [3] if upscale == 3 else [2] * (upscale.bit_length() - 1)
    layers: list[nn.Module] = [conv3x3(channels, FEATURES, **factory), nn.LeakyReLU(inplace=True)]
    if upsampler == "pixelshuffle":
        for step in steps:
            layers += [conv3x3(FEATURES, step**2 * FEATURES, **factory), nn.PixelShuffle(step)]
    else:
        for step in steps:
            layers += [nn.Upsample(scale_factor=step), *_activated_convolution(factory)]
        layers += _activated_convolution(factory)
    return nn.Sequential(*layers, conv3x3(FEATURES, out_channels, **factory))


def _activated_convolution(factory: dict[str, Any]) -> list[nn.Module]:
    return [conv3x3(FEATURES, FEATURES, **factory), nn.LeakyReLU(0.2, inplace=True)]
