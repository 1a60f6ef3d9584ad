"""Classification (IV-A1) and linear compression (IV-A2)."""

import torch.nn.functional as F
from torch import nn

from mtsnet_arch.experiments.fitting import by_epochs, fit, predict
from mtsnet_arch.experiments.labelled import Split


def classification_accuracy(network: nn.Module, train: Split, test: Split, epochs: int, lr: float) -> float:
    """Train, then return the test accuracy in percent."""
    mean, deviation = train.images.mean(), train.images.std()
    fit(network, by_epochs((train.images - mean) / deviation, train.labels, epochs, 128), F.cross_entropy, lr)
    return 100 * (predict(network, (test.images - mean) / deviation).argmax(1) == test.labels).double().mean().item()


def compression_psnr(network: nn.Module, train: Split, test: Split, epochs: int, lr: float) -> float:
    """Train on squared error, then return the mean PSNR of the clipped test outputs."""
    fit(network, by_epochs(train.images, train.images, epochs, 64), F.mse_loss, lr)
    errors = (predict(network, test.images).clamp(0, 1) - test.images).square().mean((1, 2, 3))
    return -10 * errors.log10().mean().item()
