"""Restoring a decoded picture, keeping its depth, channels, alpha and colour profile."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from mtsnet_arch.data.images import Picture, Pixels
from mtsnet_arch.data.tensors import to_pixels, to_tensor
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference.tiling import fill_by_tiles, run_network
from mtsnet_arch.networks import as_network


def image_channels(network: nn.Module) -> int:
    channels = as_network(network).in_chans
    if channels not in (1, 3):
        raise InputError(f"these weights are a {type(network).__name__} that does not take grey or RGB images")
    return channels


def as_pixel_planes(values: Tensor, like: Pixels) -> Pixels:
    """[C, H, W] with the depth and channels of `like`."""
    values = values if len(values) == like.shape[2] else values.mean(0, keepdim=True)
    return to_pixels(values, like.dtype).transpose(2, 0, 1)


def restore_picture(
    network: nn.Module, picture: Picture, tile: int | None = None, self_ensemble: bool = False
) -> Picture:
    """Only one tile at a time is ever in floating point."""
    pixels, scale, channels = picture.pixels, as_network(network).upscale, image_channels(network)
    restored = np.empty((len(pixels) * scale, pixels.shape[1] * scale, pixels.shape[2]), pixels.dtype)

    def compute(rows: slice, columns: slice) -> Tensor:
        # A grey network takes each colour in turn, and a colour network takes grey three times over.
        parts = to_tensor(pixels[rows, columns], max(channels, pixels.shape[2])).split(channels)
        return torch.cat([run_network(network, part[None], self_ensemble)[0] for part in parts])

    planes = restored.transpose(2, 0, 1)
    fill_by_tiles(planes, network, compute, lambda values: as_pixel_planes(values, pixels), tile, self_ensemble)
    alpha = picture.alpha if picture.alpha is None or scale == 1 else _enlarge(picture.alpha, scale)
    return Picture(restored, alpha, picture.icc_profile)


def _enlarge(plane: Pixels, scale: int) -> Pixels:
    image = Image.fromarray(plane[..., 0])
    return np.array(image.resize((image.width * scale, image.height * scale), Image.Resampling.BILINEAR))[..., None]


def blend(before: Pixels, after: Pixels, strength: float) -> Pixels:
    """`strength` of the result and the rest of the input, which is enlarged bicubically to match an upsampler's."""
    if strength == 1:
        return after
    import cv2

    if before.shape != after.shape:
        before = cv2.resize(before, (after.shape[1], len(after)), interpolation=cv2.INTER_CUBIC).reshape(after.shape)
    return cv2.addWeighted(after, strength, before, 1 - strength, 0).reshape(after.shape)


def side_by_side(*pictures: Pixels) -> Pixels:
    """Smaller pictures are enlarged, pixel for pixel, to the tallest."""
    height = max(map(len, pictures))
    return np.hstack([p.repeat(height // len(p), 0).repeat(height // len(p), 1) for p in pictures])
