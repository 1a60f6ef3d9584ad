"""Scoring every network on every case."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from mtsnet_arch.data.images import Pixels
from mtsnet_arch.data.pairing import ImageSet
from mtsnet_arch.data.tensors import to_pixels
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference.evaluation import Evaluation, Listed, Sample, Score
from mtsnet_arch.inference.metrics import Metric
from mtsnet_arch.inference.summary import SIDE, count_parameters
from mtsnet_arch.networks import ImageNetwork

CROP_SIDE, CROP_ROWS, OVERVIEW_SIDE = 96, 3, 384
WARM_UP_SIDE = 128  # where no times are compared, a corner is enough


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    network: ImageNetwork

    @cached_property
    def parameters(self) -> int:
        return count_parameters(self.network)

    @cached_property
    def macs(self) -> int:
        return self.network.count_macs(SIDE, SIDE)


@dataclass(frozen=True, eq=False)
class Case:
    set_name: str
    images: ImageSet
    sigma: float | None
    jpeg: int | None = None
    listed: Listed | None = None

    @property
    def name(self) -> str:
        levels = {"sigma": self.sigma, "JPEG": self.jpeg}
        return ", ".join([self.set_name, *(f"{kind} {level:g}" for kind, level in levels.items() if level is not None)])


class Crop(NamedTuple):
    overview: Pixels
    box: tuple[float, float, float, float]  # left, top, width and height in the overview
    degraded: Pixels
    output: Pixels
    target: Pixels


class Result(NamedTuple):
    contender: Contender
    case: Case
    protocol: str
    scores: list[Score]
    crops: list[Crop]  # of the first images

    def means(self) -> dict[str, float]:
        return {key: statistics.fmean(score.figures[key] for score in self.scores) for key in self.scores[0].figures}

    def seconds(self) -> float:
        return statistics.fmean(score.seconds for score in self.scores)


class Comparison:
    """Checks every pairing of a network with a case before it scores any."""

    def __init__(
        self, contenders: Sequence[Contender], cases: Sequence[Case], metrics: Mapping[str, Metric], **settings: Any
    ) -> None:
        self.contenders, self.cases, self.metrics = contenders, cases, metrics
        self.results: dict[tuple[Contender, Case], Result] = {}
        self.evaluations = {
            (contender, case): Evaluation(
                contender.network, case.images, case.sigma, case.jpeg, case.listed, metrics=metrics, **settings
            )
            for case in cases
            for contender in contenders
        }
        for (contender, case), evaluation in self.evaluations.items():
            if (protocol := evaluation.protocol()) != (first := self.evaluations[contenders[0], case].protocol()):
                raise InputError(
                    f"{contenders[0].name} ({first}) and {contender.name} ({protocol}) are scored differently, "
                    "so they cannot share a table"
                )

    def run(self, progress: Callable[[str], Callable[[Sequence[Any]], Iterable[Any]]]) -> Iterator[Result]:
        for index, ((contender, case), evaluation) in enumerate(self.evaluations.items()):
            if case is self.cases[0]:
                evaluation.warm_up(None if len(self.contenders) > 1 else WARM_UP_SIDE)
            result = Result(contender, case, evaluation.protocol(), [], [])
            for pair in progress(f"Scoring {index + 1} of {len(self.evaluations)}")(case.images.pairs):
                sample = evaluation.run(pair)
                result.scores.append(evaluation.score(pair, sample))
                if len(result.crops) < max(1, CROP_ROWS // len(self.cases)):
                    result.crops.append(_crop(sample, evaluation.scale))
            self.results[contender, case] = result
            yield result


def _crop(sample: Sample, scale: int) -> Crop:
    """Where the target has most detail. No network has a say, so none is favoured."""
    target = np.ascontiguousarray(sample.target)
    height, width = target.shape[:2]
    side = min(CROP_SIDE // scale, height // scale, width // scale)  # in the input
    small = cv2.resize(target, (width // scale, height // scale), interpolation=cv2.INTER_AREA)
    grey = np.atleast_3d(small).mean(2, dtype=np.float32)
    sums = cv2.integral(np.abs(cv2.Laplacian(grey, cv2.CV_32F)), sdepth=cv2.CV_64F)
    detail = sums[side:, side:] - sums[:-side, side:] - sums[side:, :-side] + sums[:-side, :-side]
    top, left = map(int, np.unravel_index(detail.argmax(), detail.shape))
    rows, columns = (slice(start * scale, (start + side) * scale) for start in (top, left))
    shrink = min(1, OVERVIEW_SIDE / max(height, width))
    size = max(1, round(width * shrink)), max(1, round(height * shrink))
    step = scale * shrink
    return Crop(
        np.atleast_3d(cv2.resize(target, size, interpolation=cv2.INTER_AREA)),
        (left * step, top * step, side * step, side * step),
        to_pixels(sample.degraded[:, top : top + side, left : left + side]),
        to_pixels(sample.output[:, rows, columns]),
        target[rows, columns].copy(),
    )
