"""Converting between pixels and tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mtsnet_arch.data.images import Pixels
from mtsnet_arch.errors import InputError

LUMA = (0.299, 0.587, 0.114)


def to_tensor(pixels: Pixels, channels: int | None = None) -> Tensor:
    """[C, H, W] in [0, 1], scaled by its own depth. Grey is repeated, or colour made luma, to suit `channels`."""
    planes = np.divide(pixels.transpose(2, 0, 1), np.iinfo(pixels.dtype).max, dtype=np.float32, order="C")
    if channels is None or channels == len(planes):
        return torch.from_numpy(planes)
    if len(planes) == 1:
        return torch.from_numpy(planes.repeat(channels, 0))
    if channels != 1:
        raise InputError(f"image files have 1 or 3 channels, but {channels} are needed")
    return torch.from_numpy(LUMA[0] * planes[:1] + LUMA[1] * planes[1:2] + LUMA[2] * planes[2:])


def to_pixels(image: Tensor, dtype: Any = np.uint8) -> Pixels:
    """Clip and round [C, H, W]."""
    planes = image.detach().float().cpu().numpy()
    return (planes.clip(0, 1) * np.iinfo(dtype).max).round().astype(dtype).transpose(1, 2, 0)
