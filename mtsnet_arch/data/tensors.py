"""Converting between pixels and tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mtsnet_arch.data.images import Pixels
from mtsnet_arch.data.planes import from_planes, to_planes


def to_tensor(pixels: Pixels, channels: int | None = None) -> Tensor:
    """[C, H, W] in [0, 1], scaled by its own depth. Grey is repeated, or colour made luma, to suit `channels`."""
    return torch.from_numpy(to_planes(pixels, channels))


def to_pixels(image: Tensor, dtype: Any = np.uint8) -> Pixels:
    """Clip and round [C, H, W]."""
    return from_planes(image.detach().float().cpu().numpy(), dtype)
