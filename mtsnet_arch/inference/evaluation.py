"""Scoring a network as papers do."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mtsnet_arch.data.degradations import Degradation, Step
from mtsnet_arch.data.degradations.steps import BenchmarkNoise, Jpeg
from mtsnet_arch.data.images import Pixels
from mtsnet_arch.data.pairing import ImageSet, Pair
from mtsnet_arch.data.tensors import to_pixels, to_tensor
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference.metrics import USUAL, Metric, as_scored
from mtsnet_arch.inference.pictures import image_channels
from mtsnet_arch.inference.tiling import plan_tiles, restore
from mtsnet_arch.networks import as_network


class Score(NamedTuple):
    name: str
    figures: dict[str, float]  # each metric, and for sensing the true ratio
    seconds: float

    @property
    def psnr(self) -> float:
        return self.figures["psnr"]


class Sample(NamedTuple):
    degraded: Tensor
    output: Tensor
    target: Pixels
    seconds: float


class Listed(NamedTuple):
    """The degradations of an option file."""

    file: str
    steps: Sequence[Step]


@dataclass
class Evaluation:
    """The input is the paired image if there is one.

    Otherwise it is the clean one, reduced to suit an upsampler, after the listed steps, then noise, then JPEG.
    """

    module: nn.Module
    images: ImageSet
    sigma: float | None = None
    jpeg: int | None = None
    listed: Listed | None = None
    y_channel: bool = False
    crop_border: int | None = None
    self_ensemble: bool = False
    metrics: Mapping[str, Metric] = field(default_factory=USUAL.copy)

    def __post_init__(self) -> None:
        self.network = as_network(self.module)
        self.scale, self.channels = self.network.upscale, image_channels(self.network)
        self.is_sensing = self.network.true_ratio(1, 1) is not None
        self.border = self.crop_border if self.crop_border is not None else self.scale if self.scale > 1 else 0
        steps = [*self.listed.steps] if self.listed else []
        if self.sigma is not None:
            steps.append(BenchmarkNoise.at(self.sigma))
        if self.jpeg is not None:
            steps.append(Jpeg.model_validate({"quality": self.jpeg}))
        self.degradation = Degradation(steps, self.scale, self.channels)
        if steps and self.images.lq is not None:
            given = "--degradations" if self.listed else "--jpeg" if self.jpeg else "--sigma"
            raise InputError(f"give {given} or --lq, not both")
        if not steps and self.images.lq is None and self.scale == 1 and not self.is_sensing:
            raise InputError("give --sigma, --jpeg or --degradations to degrade the images, or --lq for degraded ones")
        if self.is_sensing and self.self_ensemble:
            raise InputError("--self-ensemble would take eight sets of measurements, so the ratio would not be true")
        self.images.check_sizes(self.scale)

    def protocol(self) -> str:
        steps = {
            "paired images": self.images.lq is not None,
            f"bicubic x{self.scale}": self.images.lq is None and self.scale > 1,
            f"the degradations of {self.listed and self.listed.file}, seeded by each image": self.listed is not None,
            f"Gaussian noise, sigma {self.sigma or 0:g}, seed 0, not clipped": self.sigma is not None,
            f"JPEG at quality {self.jpeg}{', chroma halved' * (self.channels == 3)}": self.jpeg is not None,
            "compressive sensing": self.is_sensing,
            "eight-way self-ensemble": self.self_ensemble,
            "output clipped, not rounded" if self.is_sensing else "output rounded to 8 bits": True,
            "grey" if self.channels == 1 else "Y of BT.601, studio range" if self.y_channel else "RGB": True,
            f"border of {self.border} left out": self.border > 0,
            "mean over images": True,
        }
        return "; ".join(step for step, applies in steps.items() if applies)

    def _read(self, pair: Pair) -> tuple[Tensor, Pixels]:
        gt, lq = self.images.read(pair, self.scale)
        with self._naming(pair):
            gt, degraded = self.degradation.whole(gt, lq)
        return torch.from_numpy(degraded), to_pixels(to_tensor(gt, self.channels))

    def warm_up(self, side: int | None) -> None:
        """Runs the first image, or a corner of it, so that loading kernels and first use of memory are not timed."""
        degraded = self._read(self.images.pairs[0])[0]
        with self._naming(self.images.pairs[0]):
            restore(self.network, degraded[None, :, :side, :side])

    @contextmanager
    def _naming(self, pair: Pair) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.images.gt.locate(pair.gt)}: {error}") from error

    def run(self, pair: Pair) -> Sample:
        degraded, target = self._read(pair)
        plan_tiles(
            self.network, degraded.shape[1], degraded.shape[2]
        )  # measuring a foreign network is no part of its time
        start = time.perf_counter()
        with self._naming(pair):
            output = restore(self.network, degraded[None], self_ensemble=self.self_ensemble)[0]
        return Sample(degraded, output, target, time.perf_counter() - start)

    def score(self, pair: Pair, sample: Sample | None = None) -> Score:
        sample = sample or self.run(pair)
        arguments = as_scored(sample.output, not self.is_sensing), sample.target, self.border, self.y_channel
        with self._naming(pair):
            figures = {name: metric(*arguments) for name, metric in self.metrics.items()}
        ratio = self.network.true_ratio(*sample.target.shape[:2])
        return Score(pair.name, figures | ({} if ratio is None else {"true_ratio": ratio}), sample.seconds)
