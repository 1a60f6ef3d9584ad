"""The metrics of the `metrics` extra in METRIC_REGISTRY, as calculate_lpips and so on."""

from functools import cache

import torch
from basicsr.utils.registry import METRIC_REGISTRY

from mtsnet_arch.data.images import Pixels
from mtsnet_arch.integrations.quality import METRICS, load_metric

_loaded = cache(load_metric)


class ExtraMetric:
    """It is called as BasicSR calls its own, on BGR arrays, and loads its library at the first call."""

    def __init__(self, name: str) -> None:
        self.name, self.__name__ = name, f"calculate_{name}"
        self.higher_is_better = METRICS[name].higher_is_better

    def __call__(
        self,
        img: Pixels,
        img2: Pixels,
        crop_border: int = 0,
        test_y_channel: bool = False,
        device: torch.device | str = "cpu",
        better: str | None = None,  # BasicSR's own models pass it on
    ) -> float:
        return _loaded(self.name, device)(img[..., ::-1], img2[..., ::-1], crop_border, test_y_channel)


for _name in METRICS:
    # The registry falls back on this suffix, so a fork's or a user's own calculate_lpips wins, and nothing clashes.
    METRIC_REGISTRY.register(ExtraMetric(_name), suffix="basicsr")
