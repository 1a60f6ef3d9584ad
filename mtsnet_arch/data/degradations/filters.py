"""Filters for the steps. OpenCV is imported at first need, since on Python 3.12 it may have to be fetched."""

import numpy as np

from mtsnet_arch.data.planes import Planes


def blur(image: Planes, sigma: float) -> Planes:
    import cv2

    if sigma < 0.2:  # a neighbour's weight would be under 1e-5
        return image
    side = 2 * int(3 * sigma + 1) + 1
    return np.stack([cv2.GaussianBlur(plane, (side, side), sigma) for plane in image])


def convolve(image: Planes, kernel: Planes) -> Planes:
    import cv2

    return np.stack([cv2.filter2D(plane, -1, kernel) for plane in image])


def resize(image: Planes, height: int, width: int) -> Planes:
    """By area when reducing, and bicubic when enlarging."""
    import cv2

    method = cv2.INTER_AREA if height < image.shape[1] else cv2.INTER_CUBIC
    return np.stack([cv2.resize(plane, (width, height), interpolation=method) for plane in image])


def quantise(image: Planes) -> Planes:
    """What an 8-bit file keeps."""
    return (image.clip(0, 1) * 255).round() / 255
