"""MNIST, CIFAR-10 and STL-10, in memory."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mtsnet_arch.errors import InputError, require_choice

NAMES = ("mnist", "cifar10", "stl10")


class Split(NamedTuple):
    images: Tensor  # [N, C, H, W] in [0, 1]
    labels: Tensor


def load_splits(source: str, root: Path, validate: bool = False) -> tuple[Split, Split]:
    """Training and test images, from torchvision by name, or from an .npz of x_train, y_train, x_test and y_test.

    With `validate`, the last tenth of the training images, shuffled, stands in for the test set.
    """
    train, test = (
        _as_split(*arrays) for arrays in (_from_file(source) if source.endswith(".npz") else _by_name(source, root))
    )
    if not validate:
        return train, test
    order = torch.randperm(len(train.labels), generator=torch.Generator().manual_seed(0))
    kept, held = order.tensor_split([len(order) * 9 // 10])
    return Split(train.images[kept], train.labels[kept]), Split(train.images[held], train.labels[held])


def _from_file(path: str) -> list[tuple[np.ndarray, np.ndarray]]:
    try:
        with np.load(path) as arrays:
            return [(arrays[f"x_{part}"], arrays[f"y_{part}"]) for part in ("train", "test")]
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"cannot read x_train, y_train, x_test and y_test from {path}: {error}") from error


def _by_name(name: str, root: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    from torchvision import datasets

    require_choice("the data set", name, NAMES)
    try:
        if name == "stl10":
            parts = [datasets.STL10(root, split, download=True) for split in ("train", "test")]
            return [(part.data.transpose(0, 2, 3, 1), part.labels) for part in parts]
        loader = datasets.MNIST if name == "mnist" else datasets.CIFAR10
        parts = [loader(root, train, download=True) for train in (True, False)]
        return [(np.asarray(part.data), np.asarray(part.targets)) for part in parts]
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot fetch {name} into {root}; give an .npz file instead: {error}") from error


def _as_split(pixels: np.ndarray, labels: np.ndarray) -> Split:
    if pixels.dtype != np.uint8 or pixels.ndim not in (3, 4) or len(pixels) != labels.size:
        raise InputError("the images must be uint8, as [N, H, W] or [N, H, W, C], with one label each")
    images = torch.from_numpy(pixels.reshape(*pixels.shape[:3], -1)).permute(0, 3, 1, 2) / 255
    if images.shape[2:] == (28, 28):  # the paper's MNIST is 32x32
        images = F.interpolate(images, (32, 32), mode="bilinear")
    return Split(images.contiguous(), torch.from_numpy(labels).flatten().long())
