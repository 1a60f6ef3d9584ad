"""The simple steps."""

import math
from collections.abc import Iterable
from typing import Annotated, Self

import imagecodecs
import numpy as np
from numpy.random import Generator

from mtsnet_arch.data.degradations import filters
from mtsnet_arch.data.degradations.base import MOST_ZOOM, Probability, Range, Step, between
from mtsnet_arch.data.planes import Planes, from_planes, luma, to_planes
from mtsnet_arch.errors import InputError

JPEG_BLOCK = 16  # with halved chroma
JPEG_LONGEST_SIDE = 65500 - JPEG_BLOCK


class GaussianNoise(Step):
    """White noise, which is clipped and rounded only with `quantise_probability`."""

    name = "gaussian_noise"
    sigma: Annotated[Range, between(0, 1000)]
    quantise_probability: Probability = 0

    def level(self, rng: Generator) -> float:
        return self.sigma.uniform(rng)

    def noise(self, shape: tuple[int, ...], sigma: float, rng: Generator) -> Planes:
        return rng.standard_normal(shape, np.float32) * sigma

    def apply(self, image: Planes, rng: Generator) -> Planes:
        noisy = image + self.noise(image.shape, self.level(rng) / 255, rng)
        return filters.quantise(noisy) if rng.random() < self.quantise_probability else noisy


class ListedNoise(GaussianNoise):
    """What `sigma_type: choice` draws."""

    sigmas: list[float]

    def level(self, rng: Generator) -> float:
        return float(rng.choice(self.sigmas))


class BenchmarkNoise(GaussianNoise):
    """The papers' protocol for tests: NumPy's legacy generator, seeded with 0 for each image."""

    name = "benchmark_noise"

    @classmethod
    def at(cls, sigma: float) -> Self:
        """Unchecked, as `evaluate --sigma` has no upper limit."""
        return cls.model_construct(sigma=Range(sigma, sigma))

    def noise(self, shape: tuple[int, ...], sigma: float, rng: Generator) -> Planes:
        channels, height, width = shape
        noise = np.random.RandomState(0).normal(0, sigma, (height, width, channels))
        return noise.transpose(2, 0, 1).astype(np.float32, order="C")


class Quantise(Step):
    name = "quantise"

    def apply(self, image: Planes, rng: Generator) -> Planes:
        return filters.quantise(image)


class Jpeg(Step):
    """libjpeg's compression. A shift moves its blocks off the image's corner, as a later crop would."""

    name = "jpeg"
    quality: Annotated[Range, between(1, 100)]
    full_chroma_probability: Probability = 0
    shift_probability: Probability = 0

    def apply(self, image: Planes, rng: Generator) -> Planes:
        if max(image.shape) > JPEG_LONGEST_SIDE:
            raise InputError(f"a side of {max(image.shape):,} pixels is past JPEG's limit of {JPEG_LONGEST_SIDE:,}")
        quality = int(rng.integers(round(self.quality.low), round(self.quality.high) + 1))
        chroma = "444" if rng.random() < self.full_chroma_probability else "420"
        top, left = rng.integers(JPEG_BLOCK, size=2) * (rng.random() < self.shift_probability)
        samples = from_planes(image)
        if top or left:
            samples = np.pad(samples, ((top, 0), (left, 0), (0, 0)), "symmetric")
        # A copy, because imagecodecs 2026 checks the stride of an axis of length one too.
        content = imagecodecs.jpeg8_encode(samples.copy(), quality, subsampling=chroma, optimize=False)
        return to_planes(np.atleast_3d(imagecodecs.jpeg8_decode(content))[top:, left:])


class Blur(Step):
    name = "blur"
    sigma: Annotated[Range, between(0.3, 50)]

    def apply(self, image: Planes, rng: Generator) -> Planes:
        return filters.blur(image, self.sigma.log_uniform(rng))


class Resize(Step):
    """A target keeps its new size. Any other image returns to its old one, having lost detail."""

    name = "resize"
    factor: Annotated[Range, between(1 / MOST_ZOOM, MOST_ZOOM)]

    @property
    def zoom(self) -> Range:
        return self.factor if self.target else Range(1, 1)

    def chosen(self, rng: Generator) -> Iterable[Step]:
        """The factor is drawn early, since it decides how large a patch is cut."""
        factor = self.factor.log_uniform(rng)
        return [self.model_copy(update={"factor": Range(factor, factor)})]

    def apply(self, image: Planes, rng: Generator) -> Planes:
        resized = filters.resize(image, *(max(1, round(side * self.factor.low)) for side in image.shape[1:]))
        return resized if self.target else filters.resize(resized, *image.shape[1:])


class Recolour(Step):
    """Another exposure and other colours, to make more of a few photos."""

    name = "recolour"
    gain: Annotated[Range, between(0.01, 10)] = Range(1, 1)
    gamma: Annotated[Range, between(0.1, 10)] = Range(1, 1)
    saturation: Annotated[Range, between(0, 10)] = Range(1, 1)
    tint: Annotated[Range, between(0.1, 10)] = Range(1, 1)
    haze: Annotated[Range, between(0, 1)] = Range(0, 0)
    shuffle_probability: Probability = 0

    def apply(self, image: Planes, rng: Generator) -> Planes:
        if rng.random() < self.shuffle_probability:
            image = image[rng.permutation(len(image))]
        grey = luma(image)
        image = (grey + (image - grey) * self.saturation.uniform(rng)).clip(0, 1) ** self.gamma.log_uniform(rng)
        haze = self.haze.uniform(rng)
        tints = np.array([self.tint.log_uniform(rng) for _ in image], np.float32)[:, None, None]
        return ((image * (1 - haze) + haze) * (tints * self.gain.uniform(rng))).clip(0, 1)


class Weave(Step):
    """Cloth or mesh over part of the image. A denoiser that has seen few such patterns takes them for noise."""

    name = "weave"
    period: Annotated[Range, between(2, 100)]
    contrast: Annotated[Range, between(0.001, 10)]

    def apply(self, image: Planes, rng: Generator) -> Planes:
        down, across = (axis - axis.mean() for axis in np.indices(image.shape[1:], np.float32))

        def distance() -> Planes:
            """From a random line through the centre."""
            angle = rng.uniform(0, 2 * math.pi)
            return down * math.cos(angle) + across * math.sin(angle)

        def threads() -> Planes:
            folds = np.sin(distance() / rng.uniform(8, 80)) * rng.uniform(0, 2)
            return np.sin((distance() + folds) * (2 * math.pi / self.period.log_uniform(rng)) + rng.uniform(0, 7))

        share = rng.uniform(0.4, 1)
        pattern = share * threads() + (1 - share) * threads()
        covered = (distance() + rng.uniform(1, max(2, *image.shape[1:]))).clip(0, 1)
        return (image * (1 + self.contrast.log_uniform(rng) * covered * pattern)).clip(0, 1)
