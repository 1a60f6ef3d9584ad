"""PSNR and SSIM as BasicSR computes them, on [H, W, C] RGB arrays with values from 0 to 255."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from mtsnet_arch.data.images import Pixels
from mtsnet_arch.data.tensors import to_pixels
from mtsnet_arch.errors import InputError

STUDIO_LUMA = np.array([65.481, 128.553, 24.966]) / 255  # BT.601, from 16 to 235
SSIM_WINDOW = 11


class Metric(NamedTuple):
    heading: str
    compute: Callable[[Pixels, Pixels, int, bool], float]
    higher_is_better: bool = True
    digits: int = 4

    def __call__(self, image: Pixels, reference: Pixels, crop_border: int = 0, y_channel: bool = False) -> float:
        return self.compute(image, reference, crop_border, y_channel)


def as_scored(output: Tensor, rounded: bool) -> Pixels:
    """A network's [C, H, W], clipped. Restoration papers round it to 8 bits, and sensing papers do not."""
    return to_pixels(output) if rounded else (output.clamp(0, 1) * 255).permute(1, 2, 0).numpy()


def compared(images: tuple[Pixels, Pixels], crop_border: int, y_channel: bool, smallest: int) -> list[Pixels]:
    if images[0].shape != images[1].shape:
        raise InputError(f"cannot compare images of shapes {images[0].shape} and {images[1].shape}")
    height, width, channels = images[0].shape
    if min(height, width) < 2 * crop_border + smallest:
        needed = f"a side of {smallest} within a border of {crop_border}"
        raise InputError(f"an image of {width}x{height} is too small to score: the metric needs {needed}")
    values = [image[crop_border : height - crop_border, crop_border : width - crop_border] for image in images]
    if y_channel and channels == 3:
        return [(image * STUDIO_LUMA).sum(2, keepdims=True) + 16 for image in values]
    return values


def psnr(image: Pixels, reference: Pixels, crop_border: int = 0, y_channel: bool = False) -> float:
    first, second = compared((image, reference), crop_border, y_channel, 1)
    error = float(np.square(np.subtract(first, second, dtype=np.float64)).mean())
    return math.inf if error == 0 else 10 * math.log10(255**2 / error)


def ssim(image: Pixels, reference: Pixels, crop_border: int = 0, y_channel: bool = False) -> float:
    first, second = compared((image, reference), crop_border, y_channel, SSIM_WINDOW)
    return float(np.mean([_plane_ssim(first[..., c], second[..., c]) for c in range(first.shape[2])]))


def _plane_ssim(first: Pixels, second: Pixels) -> float:
    def blur(plane: Pixels) -> Pixels:
        edge = SSIM_WINDOW // 2
        return cv2.GaussianBlur(plane, (SSIM_WINDOW, SSIM_WINDOW), 1.5)[edge:-edge, edge:-edge]

    first, second = first.astype(np.float64), second.astype(np.float64)
    first_mean, second_mean = blur(first), blur(second)
    cross, squares = first_mean * second_mean, first_mean**2 + second_mean**2
    covariance, variances = blur(first * second) - cross, blur(first**2 + second**2) - squares
    low, high = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    return float(np.mean((2 * cross + low) * (2 * covariance + high) / ((squares + low) * (variances + high))))


USUAL = {"psnr": Metric("PSNR", psnr, digits=3), "ssim": Metric("SSIM", ssim)}
