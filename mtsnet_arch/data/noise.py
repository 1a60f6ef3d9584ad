"""Noise for training and testing denoisers."""

import numpy as np
import torch
from torch import Tensor


def add_test_noise(image: Tensor, sigma: float) -> Tensor:
    """The papers' protocol for [C, H, W]: NumPy's legacy generator, seeded with 0 for each image; no clipping."""
    channels, height, width = image.shape
    noise = np.random.RandomState(0).normal(0, sigma / 255, (height, width, channels))
    return image + torch.from_numpy(noise.transpose(2, 0, 1).astype(np.float32, order="C"))


def quantise(image: Tensor) -> Tensor:
    """What an 8-bit file keeps."""
    return (image.clamp(0, 1) * 255).round() / 255
