"""Cutting matching pieces from a clean image and its degraded partner."""

from collections.abc import Iterator

import numpy as np

from mtsnet_arch.data.images import Pixels


def cut(images: list[Pixels], top: int, left: int, size: int) -> list[Pixels]:
    """The same square of each image. Positions and size count pixels of the last, which is the smallest."""
    scales = [len(image) // len(images[-1]) for image in images]
    return [
        image[top * scale : (top + size) * scale, left * scale : (left + size) * scale]
        for image, scale in zip(images, scales, strict=True)
    ]


def grid_crops(images: list[Pixels], size: int, step: int) -> Iterator[list[Pixels]]:
    """Crops at every `step`, and flush with the far edges. A side shorter than `size` stays whole."""
    tops, lefts = ([*range(0, side - size, step), max(0, side - size)] for side in images[-1].shape[:2])
    return (cut(images, top, left, size) for top in tops for left in lefts)


def random_patch(images: list[Pixels], size: int, flip: bool, rotate: bool, rng: np.random.Generator) -> list[Pixels]:
    """A random square under one of the eight flips and rotations. A small image is mirrored to fit."""
    height, width = images[-1].shape[:2]
    if min(height, width) < size:
        # Mirroring that repeats the edge pixel keeps images of different scales aligned.
        extra = np.array([(0, max(0, size - height)), (0, max(0, size - width)), (0, 0)])
        images = [np.pad(image, extra * (len(image) // height), "symmetric") for image in images]
    top, left = (int(rng.integers(max(0, side - size) + 1)) for side in (height, width))
    across, down, transpose = rng.integers(2, size=3) * (flip, rotate, rotate)
    patches = [patch[:: 1 - 2 * down, :: 1 - 2 * across] for patch in cut(images, top, left, size)]
    return [patch.swapaxes(0, 1) if transpose else patch for patch in patches]
