"""The first paper's one-hidden-layer classifiers and linear autoencoders, for images of shape (C, H, W)."""

import math
from collections.abc import Sequence

from torch import nn

from mtsnet_arch.errors import InputError, import_extra
from mtsnet_arch.layers import GTS, MTS
from mtsnet_arch.layers.base import require_counts

Shape = tuple[int, int, int]
COMPRESSION = 8


def _two_factors(number: int) -> tuple[int, int]:
    smaller = max(factor for factor in range(1, math.isqrt(number) + 1) if number % factor == 0)
    return smaller, number // smaller


def tensor_sum_classifier(shape: Shape, num_classes: int = 10, num_terms: int = 7, plus: bool = False) -> nn.Module:
    """Table III's TensorSum: MTS, ReLU and a GTS layer to the classes. TensorSum+ ends in a linear layer instead."""
    require_counts(num_classes=num_classes)
    last = (
        [nn.Flatten(), nn.Linear(math.prod(shape), num_classes)]
        if plus
        else [GTS(shape, (1, *_two_factors(num_classes)), num_terms), nn.Flatten()]
    )
    return nn.Sequential(MTS(shape[0], shape[0], (4, 8), num_terms), nn.ReLU(), *last)


def dense_classifier(shape: Shape, num_classes: int = 10) -> nn.Module:
    size = math.prod(shape)
    return nn.Sequential(nn.Flatten(), nn.Linear(size, size), nn.ReLU(), nn.Linear(size, num_classes))


def _train_modes(shape: Shape) -> tuple[int, ...]:
    return (*_two_factors(shape[0] * shape[1]), *_two_factors(shape[2]))


def _tensor_train(in_modes: Sequence[int], out_modes: Sequence[int], rank: int, bias: bool) -> nn.Module:
    ranks = [1, *[rank] * (len(in_modes) - 1), 1]
    tltorch = import_extra("tltorch", "experiments")
    layer = tltorch.FactorizedLinear(
        tuple(in_modes), tuple(out_modes), bias, "blocktt", ranks, implementation="reconstructed"
    )
    # The library's start is so small at high ranks that the baseline stays at chance. This keeps the variance.
    for core in layer.weight.factors:
        nn.init.normal_(core, std=(math.prod(in_modes) * math.prod(ranks)) ** (-1 / (2 * len(in_modes))))
    return layer


def tensor_train_classifier(shape: Shape, num_classes: int = 10, rank: int = 16) -> nn.Module:
    modes = _train_modes(shape)
    rows, columns = _two_factors(num_classes)
    last = _tensor_train(modes, (1, rows, 1, columns), rank, bias=True)
    return nn.Sequential(nn.Flatten(), _tensor_train(modes, modes, rank, bias=True), nn.ReLU(), last)


def mts_autoencoder(shape: Shape, num_terms: int = 3, window_sizes: Sequence[int] = (8, 16, 32)) -> nn.Module:
    """Halves the height and quarters the width, and back."""
    if any(side % window for side in shape[1:] for window in window_sizes) or any(w % 4 for w in window_sizes):
        raise InputError(f"window_sizes {window_sizes} must be multiples of 4 that divide the image's sides")
    channels, codes = shape[0], [(window // 2, window // 4) for window in window_sizes]
    return nn.Sequential(
        MTS(channels, channels, window_sizes, num_terms, codes), MTS(channels, channels, codes, num_terms, window_sizes)
    )


def dense_autoencoder(shape: Shape) -> nn.Module:
    size = math.prod(shape)
    layers = nn.Linear(size, size // COMPRESSION, bias=False), nn.Linear(size // COMPRESSION, size, bias=False)
    return nn.Sequential(nn.Flatten(), *layers, nn.Unflatten(1, shape))


def tensor_train_autoencoder(shape: Shape, rank: int = 8) -> nn.Module:
    modes = _train_modes(shape)
    codes = (modes[0], modes[1] // 2, modes[2] // 2, modes[3] // 2)
    if math.prod(codes) * COMPRESSION != math.prod(shape):
        raise InputError(f"shape {shape} cannot be reduced to an eighth by a tensor train")
    layers = _tensor_train(modes, codes, rank, bias=False), _tensor_train(codes, modes, rank, bias=False)
    return nn.Sequential(nn.Flatten(), *layers, nn.Unflatten(1, shape))
