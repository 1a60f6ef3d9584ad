"""SwinIR's three ways from features to a larger image."""

import logging
import math
from typing import Any

import torch
from torch import nn

from mtsnet_arch.errors import InputError, require_choice
from mtsnet_arch.layers.convolution import Conv3x3
from mtsnet_arch.networks.base import Settings, State
from mtsnet_arch.networks.reading import numbered

UPSAMPLERS = ("pixelshuffle", "pixelshuffledirect", "nearest+conv")
FEATURES = 64


class Repeat(nn.Upsample):
    """Nearest-neighbour enlargement. No weight's shape tells its factor, so the state dict does."""

    factor: torch.Tensor

    def __init__(self, factor: int) -> None:
        super().__init__(scale_factor=factor)
        self.register_buffer("factor", torch.tensor(factor))
        self.register_load_state_dict_pre_hook(_keep_factor)


def _keep_factor(module: Repeat, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Weights for one factor may start a network of another, whose own state dict must then tell the truth."""
    stored, own = int(state.get(f"{prefix}factor", module.factor)), int(module.factor)
    if stored != own:
        logging.getLogger("mtsnet_arch").warning(f"These weights enlarged by {stored}, and now enlarge by {own}.")
        state[f"{prefix}factor"] = module.factor


def build_upsampler(
    upsampler: str, upscale: int, channels: int, out_channels: int, backend: str, **factory: Any
) -> nn.Module:
    def conv(size: int, out_size: int) -> Conv3x3:
        return Conv3x3(size, out_size, backend, **factory)

    require_choice("upsampler", upsampler, UPSAMPLERS)
    if upsampler == "pixelshuffledirect":
        return nn.Sequential(conv(channels, upscale**2 * out_channels), nn.PixelShuffle(upscale))
    steps = [3] if upscale == 3 else [2] * (upscale.bit_length() - 1)
    if math.prod(steps) != upscale:
        raise InputError(f"upscale must be 3 or a power of 2 with upsampler {upsampler!r}, got {upscale}")
    layers: list[nn.Module] = [conv(channels, FEATURES), nn.LeakyReLU(inplace=True)]
    if upsampler == "pixelshuffle":
        for step in steps:
            layers += [conv(FEATURES, step**2 * FEATURES), nn.PixelShuffle(step)]
    else:
        for step in steps:
            layers += [Repeat(step).to(factory["device"]), conv(FEATURES, FEATURES), nn.LeakyReLU(0.2, inplace=True)]
        layers += [conv(FEATURES, FEATURES), nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers, conv(FEATURES, out_channels))


def upsampler_settings(state: State, in_chans: int) -> Settings:
    parts = numbered(state, "head")
    widths = [len(part["weight"]) for part in parts if "weight" in part]
    if not widths:
        return {"upsampler": "", "upscale": 1}
    if len(widths) == 1:
        return {"upsampler": "pixelshuffledirect", "upscale": math.isqrt(widths[0] // in_chans)}
    if len(widths) == 2 or widths[1] > widths[0]:
        return {"upsampler": "pixelshuffle", "upscale": math.prod(math.isqrt(w // widths[0]) for w in widths[1:-1])}
    return {"upsampler": "nearest+conv", "upscale": math.prod(int(part.get("factor", 1)) for part in parts)}
