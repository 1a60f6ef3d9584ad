"""Converting between pixels and planes of floats, without torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mtsnet_arch.data.picture import Pixels
from mtsnet_arch.errors import InputError

type Planes = NDArray[Any]  # float32 [C, H, W], where white is 1
LUMA = (0.299, 0.587, 0.114)


def to_planes(pixels: Pixels, channels: int | None = None) -> Planes:
    """Scaled by its own depth. Grey is repeated, or colour made luma, to suit `channels`."""
    planes = np.divide(pixels.transpose(2, 0, 1), np.iinfo(pixels.dtype).max, dtype=np.float32, order="C")
    if channels is None or channels == len(planes):
        return planes
    if len(planes) == 1:
        return planes.repeat(channels, 0)
    if channels != 1:
        raise InputError(f"image files have 1 or 3 channels, but {channels} are needed")
    return luma(planes)


def from_planes(planes: Planes, dtype: Any = np.uint8) -> Pixels:
    """Clipped and rounded."""
    return (planes.clip(0, 1) * np.iinfo(dtype).max).round().astype(dtype).transpose(1, 2, 0)


def luma(planes: Planes) -> Planes:
    return planes if len(planes) == 1 else LUMA[0] * planes[:1] + LUMA[1] * planes[1:2] + LUMA[2] * planes[2:]
