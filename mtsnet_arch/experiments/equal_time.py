"""Training denoisers for the same wall-clock time (IV-B and IV-C)."""

import time
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from mtsnet_arch.data.crops import random_patch
from mtsnet_arch.data.pairing import ImageSet
from mtsnet_arch.data.tensors import to_tensor
from mtsnet_arch.experiments.fitting import Batch, fit

PATCH, BATCH = 64, 2


def train_denoiser(network: nn.Module, photos: ImageSet, sigma: float, seconds: float, lr: float) -> int:
    """Every network gets the same patches and noise in the same order. Returns how many steps it took."""
    return fit(network, _noisy_patches(photos, sigma, seconds), F.l1_loss, lr)


def _noisy_patches(photos: ImageSet, sigma: float, seconds: float) -> Iterator[Batch]:
    rng, progress, start = np.random.default_rng(0), 0.0, None
    while progress < 1:
        chosen = (photos.read(photos.pairs[index])[0] for index in rng.integers(len(photos.pairs), size=BATCH))
        clean = torch.stack([to_tensor(random_patch([photo], PATCH, True, True, rng)[0], 3) for photo in chosen])
        yield progress, clean + torch.from_numpy(rng.standard_normal(clean.shape, np.float32)) * (sigma / 255), clean
        start = start or time.perf_counter()  # the first step loads kernels, and is not charged
        progress = (time.perf_counter() - start) / seconds
