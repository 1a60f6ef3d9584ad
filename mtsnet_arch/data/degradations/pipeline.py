"""From a stored image to a clean one and its degraded partner."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mtsnet_arch.data.bicubic import downscale
from mtsnet_arch.data.crops import random_patch
from mtsnet_arch.data.degradations.base import Step, choose
from mtsnet_arch.data.picture import Pixels
from mtsnet_arch.data.planes import Planes, from_planes, to_planes
from mtsnet_arch.errors import InputError


class Patches(NamedTuple):
    size: int  # in pixels of the clean image
    flip: bool = True
    rotate: bool = True
    grey_probability: float = 0


@dataclass(frozen=True)
class Degradation:
    """The steps for the target, then the bicubic reduction by `scale`, then the other steps.

    An `lq` image takes the place of the reduced one.
    """

    steps: Sequence[Step] = ()
    scale: int = 1
    channels: int | None = None

    def whole(self, gt: Pixels, lq: Pixels | None = None) -> tuple[Pixels, Planes]:
        """The target and the input. The pixels are the seed, so an image is degraded alike wherever it is stored."""
        rng = np.random.default_rng(zlib.crc32(np.ascontiguousarray(gt).data))
        for_target, for_input = self._choose(rng)
        sides = self._sides(_retouch(for_target, gt, rng), lq)
        return sides[0], _apply(for_input, to_planes(sides[-1], self.channels), rng)

    def stored(self, gt: Pixels, lq: Pixels | None = None) -> list[Pixels]:
        """The target, and the input if it differs, clipped and rounded to the target's depth."""
        if not self.steps:
            return self._sides(gt, lq)
        gt, degraded = self.whole(gt, lq)
        return [gt, from_planes(degraded, gt.dtype)]

    def patch(self, gt: Pixels, lq: Pixels | None, patches: Patches, rng: Generator) -> tuple[Planes, Planes]:
        """The target and the input, of a random square."""
        for_target, for_input = self._choose(rng)
        if for_target:
            side = math.ceil(patches.size / math.prod(step.zoom.low for step in for_target))
            gt = _retouch(for_target, random_patch([gt], side, False, False, rng)[0], rng)
        sides = random_patch(self._sides(gt, lq), patches.size // self.scale, patches.flip, patches.rotate, rng)
        # A grey photo reaches a colour network as three equal channels, with equal noise.
        is_grey = patches.grey_probability > 0 and rng.random() < patches.grey_probability
        planes = [to_planes(side, 1 if is_grey else self.channels) for side in sides]
        clean, degraded = planes[0], _apply(for_input, planes[-1], rng)
        return (clean.repeat(3, 0), degraded.repeat(3, 0)) if is_grey and self.channels == 3 else (clean, degraded)

    def _choose(self, rng: Generator) -> tuple[list[Step], list[Step]]:
        chosen = list(choose(self.steps, rng))
        return [step for step in chosen if step.target], [step for step in chosen if not step.target]

    def _sides(self, gt: Pixels, lq: Pixels | None) -> list[Pixels]:
        if lq is None and self.scale > 1:
            gt = gt[: len(gt) // self.scale * self.scale, : gt.shape[1] // self.scale * self.scale]
            if not gt.size:
                raise InputError(f"an image was resized to less than the scale, {self.scale}; raise `factor`")
            lq = downscale(gt, self.scale)
        return [gt] if lq is None else [gt, lq]


def _apply(steps: Sequence[Step], image: Planes, rng: Generator) -> Planes:
    for step in steps:
        image = step.apply(image, rng).astype(np.float32, order="C", copy=False)
    return image


def _retouch(steps: Sequence[Step], gt: Pixels, rng: Generator) -> Pixels:
    return from_planes(_apply(steps, to_planes(gt), rng), gt.dtype) if steps else gt
