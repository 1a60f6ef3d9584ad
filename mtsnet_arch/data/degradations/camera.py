"""A camera's noise. Each sample draws another camera.

Only the noise goes through demosaicing, smoothing and sharpening: the clean photo has been through a camera already.
"""

import math
from typing import Annotated

import numpy as np
from numpy.random import Generator

from mtsnet_arch.data.degradations import filters
from mtsnet_arch.data.degradations.base import Range, Step, between
from mtsnet_arch.data.planes import Planes, luma

GAMMA = 2.2
MID_GREY = 0.18
TOE = Range(0.003, 0.2)  # the linear value below which the tone curve is straight
SHOULDER = Range(0, 0.8)  # how much flatter the tone curve is at white
READ_NOISE = Range(0.001, 0.06)  # the linear value whose shot noise it equals
WHITE_BALANCE = Range(1.2, 2.8)  # the gain of red, and of blue
SATURATION = Range(1, 2)  # of the colour matrix
SHARED_DETAIL = Range(0, 0.9)  # in demosaicing: 0 is bilinear, and 0.6 is near Malvar, He and Cutler's
SURVIVING = Range(0.03, 0.6)  # the share of fine noise that smoothing leaves in flat areas
EDGE = Range(0.02, 0.4)  # the local contrast at which smoothing has half given up
MADE_UP = Range(0.4, 1)  # cameras smooth more when there is more noise, so some of the lost strength is given back

GREEN_KERNEL = np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]], np.float32) / 4
RED_BLUE_KERNEL = np.outer([1, 2, 1], [1, 2, 1]).astype(np.float32) / 4
DETAIL_KERNEL = np.zeros((5, 5), np.float32)
DETAIL_KERNEL[::2, ::2] = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]]) / 4


class CameraNoise(Step):
    """`sigma` is the deviation of a green photosite at mid grey, out of 255. Sizes are in pixels."""

    name = "camera_noise"
    sigma: Annotated[Range, between(0.1, 200)]
    luma_smoothing: Annotated[Range, between(0, 20)] = Range(0, 1.5)
    chroma_smoothing: Annotated[Range, between(0, 20)] = Range(0, 4)
    chroma_strength: Annotated[Range, between(0, 10)] = Range(0.1, 1)
    sharpening: Annotated[Range, between(0, 10)] = Range(0, 0.7)
    grain: Annotated[Range, between(1, 8)] = Range(1, 1)

    def apply(self, image: Planes, rng: Generator) -> Planes:
        clean = np.broadcast_to(image.clip(0, 1), (3, *image.shape[1:]))
        noise = self._process(self._develop(clean, rng), luma(clean), rng)
        return (image + (noise if len(image) == 3 else luma(noise))).clip(0, 1)

    def _develop(self, clean: Planes, rng: Generator) -> Planes:
        """The sensor's noise, as it shows after demosaicing, the colour matrix and the tone curve."""
        toe, read, saturation = TOE.log_uniform(rng), READ_NOISE.log_uniform(rng), SATURATION.uniform(rng)
        black = toe ** (1 / GAMMA)
        span = (1 + toe) ** (1 / GAMMA) - black
        linear = ((clean * span + black) ** GAMMA - toe).clip(0)
        slope = (MID_GREY + toe) ** (1 / GAMMA - 1) / GAMMA / span
        shot = (self.sigma.log_uniform(rng) / 255 / slope) ** 2 / (MID_GREY + read)
        gains = np.array([WHITE_BALANCE.uniform(rng), 1, WHITE_BALANCE.uniform(rng)], np.float32)[:, None, None]
        variance = shot * gains * (_saturate(linear, 1 / saturation) + read * gains)

        size, grain = clean.shape[1:], self.grain.log_uniform(rng)
        if grain > 1:
            variance = filters.resize(variance, *(math.ceil(side / grain) for side in size))
        noise = _demosaiced_noise(np.sqrt(variance.clip(0)), rng)
        if grain > 1:
            noise = filters.resize(noise, *size)

        noisy = (((linear + _saturate(noise, saturation)).clip(0) + toe) ** (1 / GAMMA) - black) / span
        return (noisy - clean) * (1 - SHOULDER.uniform(rng) * clean * clean * clean)

    def _process(self, noise: Planes, grey: Planes, rng: Generator) -> Planes:
        """The camera's own noise reduction, which spares edges, and its sharpening."""
        light = luma(noise)
        contrast = filters.blur(np.abs(grey - filters.blur(grey, 1.5)), 1.5)
        edges = contrast / (contrast + EDGE.log_uniform(rng))
        chroma = _smooth(noise - light, self.chroma_smoothing.uniform(rng), SURVIVING.log_uniform(rng) ** 2, rng)
        surviving = SURVIVING.log_uniform(rng)
        light = _smooth(light, self.luma_smoothing.uniform(rng), surviving + (1 - surviving) * edges, rng)
        light += self.sharpening.uniform(rng) * (light - filters.blur(light, rng.uniform(0.6, 1.5)))
        return light + chroma * self.chroma_strength.uniform(rng)


def _saturate(image: Planes, factor: float) -> Planes:
    return image * factor + (image[0] + image[1] + image[2]) * ((1 - factor) / 3)


def _demosaiced_noise(deviation: Planes, rng: Generator) -> Planes:
    """Noise on a Bayer mosaic of any phase, filled in to three colours."""
    sites = np.zeros(deviation.shape, np.float32)
    row, column = rng.integers(2, size=2)
    sites[0, row::2, column::2] = sites[2, 1 - row :: 2, 1 - column :: 2] = 1
    sites[1] = 1 - sites[0] - sites[2]
    sparse = sites * deviation * rng.standard_normal(deviation.shape[1:], np.float32)
    detail = filters.convolve(sparse.sum(0, keepdims=True), DETAIL_KERNEL * SHARED_DETAIL.uniform(rng))
    filled = (1 - sites) * detail
    filled[1:2] += filters.convolve(sparse[1:2], GREEN_KERNEL)
    filled[::2] += filters.convolve(sparse[::2], RED_BLUE_KERNEL)
    return filled


def _smooth(noise: Planes, sigma: float, surviving: float | Planes, rng: Generator) -> Planes:
    smooth = filters.blur(noise, sigma)
    smooth = smooth + surviving * (noise - smooth)
    before, after = (float(np.square(one).mean()) + 1e-12 for one in (noise, smooth))
    return smooth * (before / after) ** (MADE_UP.uniform(rng) / 2)
