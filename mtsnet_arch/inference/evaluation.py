"""Scoring a network as papers do."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from mtsnet_arch.data.bicubic import downscale
from mtsnet_arch.data.noise import add_test_noise
from mtsnet_arch.data.pairing import ImageSet, Pair
from mtsnet_arch.data.tensors import to_pixels, to_tensor
from mtsnet_arch.errors import InputError
from mtsnet_arch.inference import metrics
from mtsnet_arch.inference.pictures import image_channels
from mtsnet_arch.inference.tiling import restore
from mtsnet_arch.networks import MTSCSNet


class Score(NamedTuple):
    name: str
    psnr: float
    ssim: float
    true_ratio: float | None


@dataclass
class Evaluation:
    """The input is the paired image if there is one, else the clean one, reduced to suit an upsampler; then noise."""

    network: nn.Module
    images: ImageSet
    sigma: float | None = None
    y_channel: bool = False
    crop_border: int | None = None
    self_ensemble: bool = False

    def __post_init__(self) -> None:
        self.scale: int = getattr(self.network, "upscale", 1)
        self.channels = image_channels(self.network)
        self.is_sensing = isinstance(self.network, MTSCSNet)
        self.border = self.crop_border if self.crop_border is not None else self.scale if self.scale > 1 else 0
        if self.sigma is not None and self.images.lq is not None:
            raise InputError("give --sigma or --lq, not both")
        if self.sigma is None and self.images.lq is None and self.scale == 1 and not self.is_sensing:
            raise InputError("give --sigma for synthetic noise, or --lq for a folder of degraded images")
        if self.is_sensing and self.self_ensemble:
            raise InputError("--self-ensemble would take eight sets of measurements, so the ratio would not be true")
        self.images.check_sizes(self.scale)

    def protocol(self) -> str:
        steps = {
            "paired images": self.images.lq is not None,
            f"bicubic x{self.scale}": self.images.lq is None and self.scale > 1,
            f"Gaussian noise, sigma {self.sigma or 0:g}, seed 0, not clipped": self.sigma is not None,
            "compressive sensing": self.is_sensing,
            "eight-way self-ensemble": self.self_ensemble,
            "output clipped, not rounded" if self.is_sensing else "output rounded to 8 bits": True,
            "grey" if self.channels == 1 else "Y of BT.601, studio range" if self.y_channel else "RGB": True,
            f"border of {self.border} left out": self.border > 0,
            "mean over images": True,
        }
        return "; ".join(step for step, applies in steps.items() if applies)

    def score(self, pair: Pair) -> Score:
        gt, lq = self.images.read(pair, self.scale)
        degraded = to_tensor(
            lq if lq is not None else downscale(gt, self.scale) if self.scale > 1 else gt, self.channels
        )
        if self.sigma is not None:
            degraded = add_test_noise(degraded, self.sigma)
        try:
            output = restore(self.network, degraded[None], self_ensemble=self.self_ensemble)[0]
            compared = metrics.as_scored(output, not self.is_sensing), to_pixels(to_tensor(gt, self.channels))
            figures = [metric(*compared, self.border, self.y_channel) for metric in (metrics.psnr, metrics.ssim)]
        except InputError as error:
            raise InputError(f"{self.images.gt.locate(pair.gt)}: {error}") from error
        ratio = self.network.true_ratio(*gt.shape[:2]) if isinstance(self.network, MTSCSNet) else None
        return Score(pair.name, figures[0], figures[1], ratio)
